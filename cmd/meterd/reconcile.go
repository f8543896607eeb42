package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/charging/carrier"
	"github.com/meterd/meterd/internal/charging/sheet"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func reconcileCommand() *cobra.Command {
	c := newCommand("reconcile FILE", "List the devices whose bytes differ from those in a carrier's CSV", config.QueryingCentral).printing()
	req, layout := &pb.ReconcileUsageRequest{}, carrier.Layout{}
	c.Flags().StringVar(&req.Month, "month", "", "the month that the whole file is for, such as 2026-03")
	c.Flags().StringVar(&layout.DeviceColumn, "device-column", "", "the `header` of the column of device ids")
	c.Flags().StringVar(&layout.BytesColumn, "bytes-column", "", "the `header` of the column of usage, up plus down")
	c.Flags().Var(&parsed[carrier.Unit]{target: &layout.Unit, kind: "unit", parse: carrier.ParseUnit}, "unit",
		"what that column counts, such as kB, MB, GB, KiB, MiB or bit (default: the unit in its header, or bytes)")
	c.Flags().Var(&parsed[carrier.Mark]{target: &layout.Decimal, kind: "point|comma", parse: carrier.ParseMark}, "decimal", "the decimal mark, if the file does not show it")
	c.Flags().StringVar(&req.Tolerance, "tolerance", carrier.DefaultTolerance, "how far a device's counts may differ, as a `percentage` of the larger")
	c.Flags().StringVar(&req.TimeZone, "tz", "", "the zone of the carrier's month, such as UTC (default: that of the month's invoices)")
	c.Flags().BoolVar(&req.IncludeSimulated, "include-simulated", false, "also compare the devices that meterd simulate made")
	c.require("month", "device-column", "bytes-column")
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		counts, err := c.readCarrierFile(args[0], layout)
		if err != nil {
			return err
		}
		resp, err := sendCounts(ctx, client, req, counts)
		if err != nil {
			return err
		}
		c.noteReconciled(req.GetMonth(), resp)
		differences := resp.GetDifferences()
		if err := printAll(c, differences); err != nil {
			return err
		}
		if len(differences) > 0 {
			return finding(fmt.Sprintf("devices that differ by over %s, or that one side lacks: %d of %d", req.GetTolerance(), len(differences), resp.GetDevices()))
		}
		c.note(fmt.Sprintf("devices that agree within %s: %d of %[2]d", req.GetTolerance(), resp.GetDevices()))
		return nil
	})
}

func (c *command) readCarrierFile(path string, layout carrier.Layout) (_ carrier.Counts, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // It was only read.
	}
	counts, notes, err := carrier.Read(file, layout)
	if fault, ok := errors.AsType[*sheet.Fault](err); ok {
		return nil, misuse(fmt.Sprintf("%s:%d: %s", path, fault.Line, fault.Text))
	}
	for _, note := range notes {
		c.note(note)
	}
	return counts, err
}

func sendCounts(ctx context.Context, client *client.Client, first *pb.ReconcileUsageRequest, counts carrier.Counts) (*pb.ReconcileUsageResponse, error) {
	const perRequest = (512 << 10) / carrier.MaxIDLength
	stream, err := client.ReconcileUsage(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(first)
	for devices := range slices.Chunk(slices.Collect(maps.Keys(counts)), perRequest) {
		if err != nil {
			break
		}
		next := &pb.ReconcileUsageRequest{}
		for _, device := range devices {
			next.Counts = append(next.Counts, &pb.CarrierCount{DeviceId: device, Bytes: counts[device]})
		}
		err = stream.Send(next)
	}
	if err != nil && !errors.Is(err, io.EOF) { // At EOF, the answer holds the cause.
		return nil, err
	}
	return stream.CloseAndRecv()
}

func (c *command) noteReconciled(month string, resp *pb.ReconcileUsageResponse) {
	theirs, ours := resp.GetCarrierBytes(), resp.GetMeteredBytes()
	c.note(fmt.Sprintf("%s in %s runs from %s to %s; the carrier counted %d bytes, and central %d", month, resp.GetTimeZone(),
		resp.GetPeriodStart().AsTime().Format(time.RFC3339), resp.GetPeriodEnd().AsTime().Format(time.RFC3339), theirs, ours))
	c.noteWaiting(month+" is not complete,", resp.GetWaitingFor())
	c.noteSimulated(resp.GetSimulatedDevicesLeftOut())
	const farApart = 100
	if ours == 0 && theirs > 0 {
		c.note("central has no usage in that month; check --month")
	} else if theirs < ours/farApart || ours < theirs/farApart {
		c.note("those sums are far apart; check --bytes-column and --unit")
	}
	if theirID, ourID := nearMiss(resp.GetDifferences()); theirID != "" {
		c.note(fmt.Sprintf("ids must match exactly, but the carrier has %.100q where central has %.100q", theirID, ourID))
	}
}

// nearMiss finds an id that the sides spell differently: in case or spaces, with zeros before it, or with an ICCID's padding or a number's .0 after it.
func nearMiss(differences []*pb.UsageDifference) (theirs, ours string) {
	plain := func(id string) string {
		return strings.TrimLeft(strings.TrimSuffix(sheet.Word(strings.TrimSuffix(id, ".0")), "f"), "0")
	}
	unlisted := map[string]string{}
	for _, d := range differences {
		if d.GetMissingFrom() == carrier.AtCarrier {
			unlisted[plain(d.GetDeviceId())] = d.GetDeviceId()
		}
	}
	for _, d := range differences {
		if twin := unlisted[plain(d.GetDeviceId())]; twin != "" && d.GetMissingFrom() == carrier.AtCentral {
			return d.GetDeviceId(), twin
		}
	}
	return "", ""
}
