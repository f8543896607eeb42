package doctor

import (
	"context"
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/gateway"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (e *exam) examineGateway(ctx context.Context) {
	e.run(ctx, "gateway", Open, (*check).reach)
	e.run(ctx, "reload", Configure, (*check).reload)
	e.run(ctx, "certificates", Configure, (*check).certificates)
	e.run(ctx, "disk", Checkpoint, (*check).space)
	e.run(ctx, "sync", Checkpoint, (*check).syncSpeed)
	e.run(ctx, "store", Restore, (*check).store)
	e.run(ctx, "clock", Process, (*check).clock)
	e.run(ctx, "broker", Open, (*check).broker)
	e.run(ctx, "heartbeats", Process, (*check).heartbeats)
	e.run(ctx, "alerts", Process, (*check).alerts)
	e.run(ctx, "checkpoints", Checkpoint, (*check).checkpoints)
	e.run(ctx, "state", Process, (*check).growth)
	e.run(ctx, "uplink", Upload, (*check).uplink)
}

func (c *check) reach(context.Context) string {
	switch {
	case c.central != nil:
		c.fault(c.config.Addr+" is central, but --data-dir is a gateway's", "correct --addr or --data-dir")
	case c.running == nil:
		return c.noAnswer()
	case c.running.GetState() == "FENCED":
		c.fenced(c.running.GetProblems()[0])
	case c.running.GetState() != "RUNNING" || c.running.GetTask().GetRestarts() > 0:
		c.fault(fmt.Sprintf("the task is %s, after %d restarts", c.running.GetState(), c.running.GetTask().GetRestarts()),
			"find the cause under \"task failed\" in the log; no acknowledged heartbeat is lost meanwhile")
	}
	return c.running.GetGatewayId() + " is running"
}

func (c *check) reload(context.Context) string {
	if cause := c.running.GetReloadProblem(); cause != "" {
		c.fault("the last reload failed, so the old settings stay in force: "+cause, "correct the settings and reload again, or restart the gateway")
	}
	return ""
}

func (c *check) alerts(context.Context) string {
	for _, problem := range c.running.GetAlertProblems() {
		c.fault(problem, "mend the receiver, or correct the settings under [alerts] and restart; the alerts wait, and metering goes on")
	}
	return ""
}

func (c *check) fenced(cause string) {
	c.fault(cause, "save its unsent entries with meterd export, and take it out of service; or put it back with meterd recover")
}

func (c *check) store(ctx context.Context) string {
	var err error
	switch {
	case c.running != nil:
		_, err = c.client.CheckStore(ctx, &pb.CheckStoreRequest{})
	case !gateway.HasData(c.config):
		c.fault("no gateway has run on "+c.config.DataDir, "name its directory with --data-dir, or start one with meterd run")
		return ""
	default:
		c.stored, err = gateway.CheckStopped(ctx, c.config)
	}
	if err != nil {
		c.fault(status.Convert(err).Message(),
			c.storeRemedy(err, "stop the gateway, move its data directory away, and rebuild it with meterd recover, or from a savepoint with --restore"))
	} else if c.stored.Fenced != "" {
		c.fenced("this gateway is fenced: " + c.stored.Fenced)
	}
	return "every record passes its checksum"
}
