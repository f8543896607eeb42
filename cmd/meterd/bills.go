package main

import (
	"context"
	"fmt"
	"math"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func billsCommand() *cobra.Command {
	c := newCommand("bills", "List entries, from a gateway or from central", config.Querying).printing()
	selected := c.filterFlags()
	c.customerFlag(&selected.customer, "at central, only the windows of the customer with this `id`; \"\" is the devices that no one owns")
	follow := c.Flags().BoolP("follow", "f", false, "go on printing entries as they come")
	return c.calls(func(ctx context.Context, client *client.Client, _ []string) error {
		filter, err := c.filter(ctx, client, selected)
		if err != nil {
			return err
		}
		w := c.entryRows()
		if *follow {
			return client.Follow(ctx, &pb.WatchEntriesRequest{Filter: filter}, func(entries []*pb.Entry) error { return report.WriteAll(w, entries, c.listedEntry) })
		}
		var complete *pb.Completeness
		err = client.EachPage(ctx, filter, func(page *pb.ListEntriesResponse) error {
			if complete == nil {
				complete = page.GetCompleteness()
			}
			return report.WriteAll(w, page.GetEntries(), c.listedEntry)
		})
		if err != nil {
			return err
		}
		if !c.notePruned(complete, "their invoices, statements and totals are kept") && complete.GetPruned() {
			c.note("this gateway no longer has its oldest entries")
		}
		if c.noteCompleteness(complete); w.Rows() > 0 || complete.GetPruned() {
			return nil
		}
		answer, err := client.GetStatus(ctx, &pb.GetStatusRequest{})
		if status.Code(err) == codes.PermissionDenied {
			c.note("no entries: none of this customer's matches the filters")
			return nil
		} else if err == nil {
			c.note("no entries: " + whyEmpty(answer))
		}
		return err
	})
}

func whyEmpty(status *pb.GetStatusResponse) string {
	g := status.GetGateway()
	switch counts := g.GetHeartbeats(); {
	case g.GetEntries() > 0 || status.GetCentral().GetEntries() > 0:
		return "none matches the filters"
	case g == nil:
		return "no gateway has sent any yet"
	case counts.GetAccepted() > 0:
		return fmt.Sprintf("the first window closes in %.0f s", math.Ceil(g.GetClosesIn().AsDuration().Seconds()))
	case counts.GetRejected() > 0:
		return "every heartbeat so far was rejected; meterd rejects says why"
	case len(g.GetProblems()) > 0:
		return g.GetProblems()[0]
	}
	return fmt.Sprintf("no heartbeat has come on %s yet; try meterd send --device test --up 150MB", g.GetBroker().GetTopic())
}
