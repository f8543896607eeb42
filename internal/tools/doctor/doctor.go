// Package doctor examines a running or stopped gateway. Each fault comes with the phase of the
// gateway's life that it harms, its cause, and the remedy.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// packagedDir is where the packaged unit keeps a gateway's data.
const packagedDir = "/var/lib/meterd"

// Phase is a part of a gateway's life.
type Phase string

// The phases, in order.
const (
	Configure  Phase = "configure"
	Restore    Phase = "restore"
	Open       Phase = "open"
	Process    Phase = "process"
	Checkpoint Phase = "checkpoint"
	Upload     Phase = "upload"
)

// Finding is the result of one check. One that passed has no remedy, and its cause is what was seen.
type Finding struct {
	Check         string
	Phase         Phase
	Cause, Remedy string
}

// OK reports whether the check passed.
func (f Finding) OK() bool { return f.Remedy == "" }

// Patient is how to reach the gateway and its machine.
type Patient struct {
	Load func() (*config.Config, error)
	Dial func(addr string) (*client.Client, error)
	Now  func() time.Time
	// TimeSync measures one synced write in a directory.
	TimeSync func(dir string) (time.Duration, error)
}

type exam struct {
	Patient
	config   *config.Config
	findings []Finding
	// inFiles are the certificates as doctor reads them.
	inFiles []config.Certificate

	// A running gateway has a client and a status. A stopped one has what is stored.
	client  *client.Client
	running *pb.GatewayStatus
	stored  gateway.Stored
}

// check gathers one check's faults, and reports it as passed if there are none.
type check struct {
	*exam
	name   string
	phase  Phase
	faulty bool
}

func (c *check) fault(cause, remedy string) {
	c.findings, c.faulty = append(c.findings, Finding{c.name, c.phase, cause, remedy}), true
}

// run reports whether the check passed. The check returns what it saw, or nothing if it does not apply.
func (e *exam) run(ctx context.Context, name string, phase Phase, look func(*check, context.Context) string) bool {
	c := &check{exam: e, name: name, phase: phase}
	if seen := look(c, ctx); !c.faulty && seen != "" {
		e.findings = append(e.findings, Finding{Check: name, Phase: phase, Cause: seen})
	}
	return !c.faulty
}

// Examine runs every check that applies.
func Examine(ctx context.Context, patient Patient) []Finding {
	e := &exam{Patient: patient}
	if e.run(ctx, "config", Configure, (*check).settings); e.config == nil {
		return e.findings
	}
	if e.run(ctx, "gateway", Open, (*check).reach); e.client != nil {
		defer func() { _ = e.client.Close() }() // Nothing is pending on it.
	}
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
	return e.findings
}

func (c *check) settings(context.Context) string {
	var err error
	if c.config, err = c.Load(); err == nil {
		c.inFiles, err = c.config.CheckFiles()
	}
	if err != nil {
		c.fault(err.Error(), "correct it; meterd config show says where each setting came from")
		return ""
	}
	for _, certificate := range c.inFiles {
		c.expiry(certificate.Setting, certificate.Expires, "renew it; the gateway takes the new files up by itself")
	}
	if c.config.Source("data_dir") == "default" && !kv.Exists(c.config.DataDir) && kv.Exists(packagedDir) {
		c.config.DataDir = packagedDir
	}
	return "the settings are valid"
}

func (c *check) reach(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var resp *pb.GetStatusResponse
	var err error
	if c.client, err = c.Dial(c.config.Addr); err == nil {
		resp, err = c.client.GetStatus(ctx, &pb.GetStatusRequest{})
	}
	c.running = resp.GetGateway()
	switch {
	case status.Code(err) == codes.Unavailable:
		return "no gateway answers at " + c.config.Addr + ", so it is examined as a stopped one"
	case err != nil:
		c.fault(status.Convert(err).Message(), "check --addr and --token-file")
	case c.running == nil:
		c.fault(c.config.Addr+" is central, not a gateway", "use meterd status and meterd fleet there")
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
	remedy := "stop the gateway, move its data directory away, and rebuild it with meterd recover, or from a savepoint with --restore"
	switch {
	case errors.Is(err, checkpoint.ErrLocked):
		remedy = "a gateway runs on it but does not answer; check --addr and --tls-ca, and its log"
	case errors.Is(err, checkpoint.ErrNewer):
		remedy = "use the version of meterd that wrote it, or a later one"
	case !errors.Is(err, checkpoint.ErrDamaged) && status.Code(err) != codes.DataLoss:
		remedy = "run doctor with the gateway's own user and settings, as with sudo -u meterd"
	}
	if err != nil {
		c.fault(status.Convert(err).Message(), remedy)
	} else if c.stored.Fenced != "" {
		c.fenced("this gateway is fenced: " + c.stored.Fenced)
	}
	return "every record passes its checksum"
}
