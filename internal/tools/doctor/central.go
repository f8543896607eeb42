package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (e *exam) examineCentral(ctx context.Context) {
	e.run(ctx, "central", Open, (*check).reachCentral)
	e.run(ctx, "certificates", Configure, (*check).certificates)
	e.run(ctx, "disk", Store, (*check).space)
	if central.HasData(e.config) {
		e.run(ctx, "sync", Store, (*check).syncSpeed)
	}
	e.run(ctx, "store", Store, (*check).centralStore)
	e.run(ctx, "nats", Open, (*check).nats)
	e.run(ctx, "backups", Backup, (*check).backups)
	e.run(ctx, "settling", Process, (*check).settling)
	e.run(ctx, "gateways", Upload, (*check).gateways)
	e.run(ctx, "status", Process, (*check).otherProblems)
}

func (c *check) reachCentral(context.Context) string {
	if c.running != nil {
		c.fault(c.config.Addr+" is a gateway, not central", "correct --addr, or leave out --central")
	} else if c.central == nil {
		return c.noAnswer()
	}
	return "version " + c.version + " is running"
}

func (c *check) centralStore(ctx context.Context) string {
	var err error
	switch {
	case c.central != nil:
		c.accounts = c.central
		_, err = c.client.CheckStore(ctx, &pb.CheckStoreRequest{})
		// That check also looks for the last backup, and leaves the outcome in the status.
		if after, _ := c.client.GetStatus(ctx, &pb.GetStatusRequest{}); after.GetCentral() != nil {
			c.central, c.accounts = after.GetCentral(), after.GetCentral()
		}
	case !central.HasData(c.config):
		c.fault("no central has run on "+c.config.DataDir, "name its directory with --data-dir, or start one with meterd central")
		return ""
	default:
		c.accounts, err = central.CheckStopped(ctx, c.config)
	}
	if err == nil {
		return fmt.Sprintf("%d entries have been stored in %s, and every record on central's disk passes its checksum", c.accounts.GetEntries(), c.accounts.GetStore())
	}
	remedy := c.storeRemedy(err, "stop central, move its data directory away, and rebuild it with meterd central restore")
	if errors.Is(err, config.ErrInvalid) {
		remedy = "give doctor central's own settings with --config; if they are these, central will not start"
	} else if c.accounts.GetStore() == "clickhouse" && !isDamage(err) && !errors.Is(err, kv.ErrNewer) {
		remedy = "start ClickHouse, or correct the settings under [clickhouse]; the gateways keep their entries meanwhile"
	}
	c.fault(status.Convert(err).Message(), remedy)
	return ""
}

func (c *check) nats(context.Context) string {
	const remedy = "check the NATS server, and the settings under [nats]; the gateways keep their entries meanwhile"
	switch {
	case c.central.GetNatsProblem() != "":
		c.fault(c.central.GetNatsProblem(), remedy)
	case c.central != nil:
		return "central is connected"
	case c.config.NATS.URL != "":
		if err := c.tryNATS("central"); err != nil {
			c.fault("NATS is out of reach: "+err.Error(), remedy)
		}
		return "it is in reach"
	}
	return ""
}

func (c *check) backups(context.Context) string {
	b := c.accounts.GetBackup()
	switch {
	case b == nil:
		return "" // The store's check says why.
	case b.GetDir() == "":
		c.fault("central makes no backups, and has the only copy of catalogs, credits and invoices", "set backup.dir, best on another disk, and restart central")
	case b.GetProblem() != "":
		c.fault(b.GetProblem(), "see that central runs, that its user can write to "+b.GetDir()+", and that there is room for one more than backup.keep")
	case b.GetAge() == nil && c.central == nil:
		c.fault(b.GetDir()+" lacks central's last backup", "check that its disk is mounted; central makes a backup when it starts")
	case b.GetAge() == nil:
		return "the first one is being written to " + b.GetDir()
	}
	return fmt.Sprintf("the last one is %v old: %s in %s", b.GetAge().AsDuration().Round(time.Second), b.GetLastFile(), b.GetDir())
}

func (c *check) settling(context.Context) string {
	if c.accounts == nil {
		return ""
	}
	if problem := c.accounts.GetSettlingProblem(); problem != "" {
		c.fault(problem, "put that right, and settling resumes by itself; until then invoices are incomplete, and no month closes")
	}
	return fmt.Sprintf("%d entries wait to be settled", c.accounts.GetUnsettledEntries())
}

func (c *check) gateways(ctx context.Context) string {
	if c.central == nil {
		return "" // All fall behind while central is stopped.
	}
	fleet, err := c.client.ListGateways(ctx, &pb.ListGatewaysRequest{})
	if err != nil {
		c.fault(status.Convert(err).Message(), "run meterd fleet")
	}
	var behind, silent []string
	for _, g := range fleet.GetGateways() {
		if g.GetBehind() {
			behind = append(behind, g.GetGatewayId())
		} else if g.GetOutOfContact() {
			silent = append(silent, g.GetGatewayId())
		}
		if g.GetProblem() != "" && !g.GetRetired() {
			c.fault(g.GetGatewayId()+": "+g.GetProblem(), "run meterd doctor on that gateway; this clears after a day without it")
		}
	}
	if behind != nil {
		c.fault("invoices lack the latest usage of gateways that are behind: "+books.SomeOf(behind),
			"meterd status --gateway ID says why; if one is gone, replace it with meterd recover, or run meterd fleet retire")
	}
	if silent != nil {
		c.fault("out of contact: "+books.SomeOf(silent), "check their power and uplinks; their entries wait on their disks")
	}
	return fmt.Sprintf("%d are in service, and none is behind", c.central.GetGateways())
}

// otherProblems reports those in central's status that no check before it has.
func (c *check) otherProblems(context.Context) string {
	for _, problem := range c.central.GetProblems() {
		if !slices.ContainsFunc(c.findings, func(f Finding) bool { return strings.Contains(f.Cause, problem) }) {
			c.fault(problem, "put that right, and central goes on by itself; its log has more")
		}
	}
	return ""
}
