package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/central"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway/footprint"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func centralCommand() *cobra.Command {
	c := newCommand("central", "Run central: store every gateway's entries and snapshots", config.Central)
	c.AddCommand(backupCommand(), restoreCommand(), importCommand())
	return c.does(func(ctx context.Context, _ []string) error {
		logger := c.logger()
		c.followCertificates(logger)
		go footprint.KeepMemory(ctx)
		return central.Run(ctx, c.config, logger)
	})
}

func backupCommand() *cobra.Command {
	c := newCommand("backup", "Copy a running central's entries, snapshots and positions to a file", config.QueryingCentral)
	out := c.outFile()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		return createFile(*out, func(w io.Writer) error {
			stream, err := client.Backup(ctx, &pb.BackupRequest{})
			if err != nil {
				return err
			}
			return api.ReceiveFile(c.work.Writing(w), stream.Recv)
		})
	})
}

func restoreCommand() *cobra.Command {
	c := newCommand("restore FILE", "Fill an empty central from a backup, before it is started", config.Central)
	return c.does(func(ctx context.Context, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		count, err := central.Restore(ctx, c.config, c.work.Reading(file), c.logger())
		if err = cmp.Or(err, file.Close()); err == nil {
			c.note(fmt.Sprintf("restored %d entries to %s; gateways send again whatever came after the backup", count, c.config.DataDir))
		}
		return err
	})
}

func importCommand() *cobra.Command {
	c := newCommand("import FILE", "Take the entries from meterd export, and list those that may be billed already", config.QueryingCentral).printing()
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		result, err := c.upload(ctx, client, args[0])
		if err != nil {
			return err
		}
		c.note(fmt.Sprintf("imported %d entries; %d were stored already", result.GetImported(), result.GetAlreadyStored()))
		row := func(s *pb.SkippedEntry) report.Row {
			return append(report.Entry(s.GetEntry()), report.Text("conflicts_with", s.GetConflictsWith()))
		}
		err = report.WriteAll(c.rows(row(nil), "id", "device_id", "window_start", "amount", "currency", "conflicts_with"), result.GetSkipped(), row)
		if skipped := len(result.GetSkipped()); err == nil && skipped > 0 {
			return finding(fmt.Sprintf("skipped %d entries whose usage may be billed already", skipped))
		}
		return err
	})
}

func (c *command) upload(ctx context.Context, client *client.Client, path string) (*pb.ImportEntriesResponse, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	stream, err := client.ImportEntries(ctx)
	if err != nil {
		return nil, err
	}
	err = api.SendFile(
		func(data []byte) error { return stream.Send(&pb.ImportEntriesRequest{Data: data}) },
		func(w io.Writer) error { _, err := io.Copy(w, c.work.Reading(file)); return err })
	if err != nil && !errors.Is(err, io.EOF) { // At EOF, the answer holds the cause.
		return nil, err
	}
	return stream.CloseAndRecv()
}
