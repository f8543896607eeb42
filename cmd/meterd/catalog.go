package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func catalogCommand() *cobra.Command {
	return group("catalog", "Check, apply and look back at the customers and their plans",
		catalogCheckCommand(), catalogApplyCommand(), catalogShowCommand(), catalogHistoryCommand())
}

// loadCatalog reads a catalog, and lists its warnings and its faults.
func (c *command) loadCatalog(path string) (*catalog.Catalog, error) {
	return c.reportCatalog(readCatalog(path, io.Discard, io.Discard))
}

// readCatalog reads the catalog at a path, with the spreadsheet beside it, and copies out each file's bytes as they are read.
func readCatalog(path string, toml, sheet io.Writer) (*catalog.Catalog, []catalog.Remark, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = file.Close() }() // It was only read.
	return catalog.Read(catalog.Files{Name: path, TOML: io.TeeReader(file, toml), OpenSheet: func(name string) (io.ReadCloser, error) {
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(path), name)
		}
		file, err := os.Open(name)
		return struct {
			io.Reader
			io.Closer
		}{io.TeeReader(file, sheet), file}, err
	}})
}

func (c *command) reportCatalog(loaded *catalog.Catalog, warnings []catalog.Remark, err error) (*catalog.Catalog, error) {
	for _, warning := range warnings {
		c.note("warning: " + warning.String())
	}
	faults, refused := errors.AsType[*catalog.Faults](err)
	if !refused {
		return loaded, err
	}
	for _, fault := range faults.List {
		c.note(fault.String())
	}
	switch {
	case faults.Count == 1:
		return nil, misuse("the catalog is refused for this fault")
	case faults.Count > len(faults.List):
		return nil, misuse(fmt.Sprintf("the catalog is refused for these faults, and %d more", faults.Count-len(faults.List)))
	}
	return nil, misuse(fmt.Sprintf("the catalog is refused for these %d faults", faults.Count))
}

func catalogCheckCommand() *cobra.Command {
	c := newCommand("check FILE", "List every fault of a catalog and its spreadsheet, with no server", config.QueryingCentral)
	// It takes apply's flags for reaching central, so that a script can give both commands the same.
	c.Flags().VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	c.printing()
	return c.does(func(_ context.Context, args []string) error {
		checked, err := c.loadCatalog(args[0])
		if err != nil {
			return err
		}
		size := checked.Size()
		return c.printOne(report.Row{
			report.Text("hash", catalog.Hash(checked.Encode())), report.Text("time_zone", checked.Zone().String()),
			report.Count("tariffs", size.Tariffs), report.Count("customers", size.Customers), report.Count("assignments", size.Assignments),
		})
	})
}

func catalogApplyCommand() *cobra.Command {
	c := newVersionMaker("apply FILE", "Make a catalog central's newest version, and list the open invoices that it changes").backdating("a from or until")
	req := &pb.ApplyCatalogRequest{AppliedBy: whoAmI()}
	ifVersion := c.Flags().Int64("if-version", 0, "apply it only if this is the newest version, and then even if it undoes an edit or drops a customer")
	return c.calls(func(ctx context.Context, client *client.Client, args []string) error {
		if req.DryRun, req.Backdate = c.dryRun, c.backdate; c.Flags().Changed("if-version") {
			req.IfVersion = ifVersion
		}
		resp, err := c.sendCatalog(ctx, client, args[0], req)
		if err != nil {
			return err
		}
		if err := printAll(c.command, resp.GetDifferences()); err != nil {
			return err
		}
		for _, loss := range resp.GetUndone() {
			c.note(loss)
		}
		if skipped := resp.GetSkippedCharges(); skipped != "" {
			c.note("no invoice will hold these charges, which are dated before the first month with invoices; date them in an open month: " + skipped)
		}
		switch newest := resp.GetReplacesVersion(); resp.GetOutcome() {
		case pb.ApplyOutcome_APPLY_OUTCOME_NEEDS_VERSION:
			return finding(fmt.Sprintf("nothing was applied; start from the file that meterd catalog show prints, or if you mean this, add --if-version %d", newest))
		case pb.ApplyOutcome_APPLY_OUTCOME_OTHER_VERSION:
			return finding(fmt.Sprintf("nothing was applied, since the newest version is %d, not %d; meterd catalog history lists what has changed", newest, *ifVersion))
		}
		return c.tell(resp)
	})
}

// noteClosedMonths says how to carry a change of the catalog into the closed months that it leaves alone.
func (c *command) noteClosedMonths(months []string) {
	if len(months) > 0 {
		c.note(fmt.Sprintf("closed months keep their invoices, but this would have changed %s; to correct one once it is applied, run meterd invoice --month %s --reissue --reason TEXT",
			strings.Join(months, ", "), months[0]))
	}
}

// whoAmI names the user and the machine, as far as they can be found.
func whoAmI() string {
	name := os.Getenv("USER")
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	host, _ := os.Hostname() // The name may do without.
	return fmt.Sprintf("%.100s@%.90s", cmp.Or(os.Getenv("SUDO_USER"), name), host)
}

// sendCatalog checks the files here, where faults can be given with their paths, and sends the very bytes that it checked.
func (c *command) sendCatalog(ctx context.Context, client *client.Client, path string, first *pb.ApplyCatalogRequest) (*pb.ApplyCatalogResponse, error) {
	var toml, sheet bytes.Buffer
	if _, err := c.reportCatalog(readCatalog(path, &toml, &sheet)); err != nil {
		return nil, err
	}
	stream, err := client.ApplyCatalog(ctx)
	if err != nil {
		return nil, err
	}
	send := func(file io.WriterTo, part func([]byte) *pb.ApplyCatalogRequest) error {
		return api.SendFile(
			func(data []byte) error { return stream.Send(part(data)) },
			func(w io.Writer) error { _, err := file.WriteTo(w); return err })
	}
	err = cmp.Or(
		stream.Send(first),
		send(&toml, func(data []byte) *pb.ApplyCatalogRequest { return &pb.ApplyCatalogRequest{Toml: data} }),
		send(&sheet, func(data []byte) *pb.ApplyCatalogRequest { return &pb.ApplyCatalogRequest{Assignments: data} }))
	if err != nil && !errors.Is(err, io.EOF) { // At EOF, the answer holds the cause.
		return nil, err
	}
	return stream.CloseAndRecv()
}

func catalogShowCommand() *cobra.Command {
	c := newCommand("show", "Print a version's file with its edits, which can be applied again", config.QueryingCentral)
	req := &pb.GetCatalogRequest{}
	c.Flags().Int64Var(&req.Version, "version", 0, "the version's number (default: the newest)")
	c.Flags().BoolVar(&req.Assignments, "assignments", false, "print its spreadsheet instead")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		stream, err := client.GetCatalog(ctx, req)
		if err != nil {
			return err
		}
		first, err := stream.Recv()
		if err != nil {
			return err
		}
		version := first.GetVersion()
		c.note(fmt.Sprintf("version %d, applied at %s by %s", version.GetVersion(), version.GetAppliedAt().AsTime().Format(time.RFC3339), version.GetAppliedBy()))
		if first.GetHasAssignments() && !req.Assignments {
			c.note("it has a spreadsheet too, which --assignments prints")
		}
		return api.ReceiveFile(c.OutOrStdout(), stream.Recv)
	})
}

func catalogHistoryCommand() *cobra.Command {
	c := newCommand("history", "List the versions, with who applied each and when", config.QueryingCentral).printing()
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		resp, err := client.ListCatalogVersions(ctx, &pb.ListCatalogVersionsRequest{})
		if err != nil {
			return err
		}
		if len(resp.GetVersions()) == 0 {
			c.note("no catalog has been applied")
		}
		return printAll(c, resp.GetVersions())
	})
}
