// Package doctor examines a gateway or central, running or stopped. Each fault comes with the phase of the
// server's life that it harms, its cause, and the remedy.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/central"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// role is what the checks that both servers share must know of each.
type role struct {
	name string
	// packagedDir is where the packaged unit keeps its data.
	packagedDir            string
	ifFull, ifSyncsAreSlow string
}

var (
	gatewayRole = role{
		name: "gateway", packagedDir: "/var/lib/meterd",
		ifFull:         "free some space, or lower retention.budget; metering resumes by itself",
		ifSyncsAreSlow: "the storage is worn or busy; replace it, and meanwhile widen the broker's in-flight window and mqtt.inflight",
	}
	centralRole = role{
		name: "central", packagedDir: "/var/lib/meterd-central",
		ifFull:         "free some space, set retention.months, or keep fewer backups on this disk; intake resumes by itself",
		ifSyncsAreSlow: "the storage is worn or busy; move the data directory to a faster disk",
	}
)

// Phase is a part of a server's life.
type Phase string

// The phases, in order. The last two are central's.
const (
	Configure  Phase = "configure"
	Restore    Phase = "restore"
	Open       Phase = "open"
	Process    Phase = "process"
	Checkpoint Phase = "checkpoint"
	Upload     Phase = "upload"
	Store      Phase = "store"
	Backup     Phase = "backup"
)

// Finding is the result of one check. One that passed has no remedy, and its cause is what was seen.
type Finding struct {
	Check         string
	Phase         Phase
	Cause, Remedy string
}

// OK reports whether the check passed.
func (f Finding) OK() bool { return f.Remedy == "" }

// Patient is how to reach the server and its machine.
type Patient struct {
	// Central says that the server is known to be central.
	Central bool
	// Load reads the settings as a gateway does, and LoadCentral as central does.
	Load, LoadCentral func() (*config.Config, error)
	Dial              func(addr string) (*client.Client, error)
	Now               func() time.Time
	// TimeSync measures one synced write in a directory.
	TimeSync func(dir string) (time.Duration, error)
}

type exam struct {
	Patient
	role     role
	config   *config.Config
	findings []Finding
	// inFiles are the certificates as doctor reads them.
	inFiles []config.Certificate

	client *client.Client
	// callFailure is why no server gave its status.
	callFailure error
	version     string

	// A running gateway has a status. A stopped one has what is stored.
	running *pb.GatewayStatus
	stored  gateway.Stored
	// central is a running one's status. accounts is the same, or the part of it that a stopped one has stored.
	central, accounts *pb.CentralStatus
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

// run runs a check, which returns what it saw, or nothing if it does not apply.
func (e *exam) run(ctx context.Context, name string, phase Phase, look func(*check, context.Context) string) {
	c := &check{exam: e, name: name, phase: phase}
	if seen := look(c, ctx); !c.faulty && seen != "" {
		e.findings = append(e.findings, Finding{Check: name, Phase: phase, Cause: seen})
	}
}

// Examine runs every check that applies. It examines central if told to, or if it finds one and no gateway.
func Examine(ctx context.Context, patient Patient) []Finding {
	e := findServer(ctx, patient)
	defer e.end()
	switch {
	case e.config == nil:
	case patient.Central || e.foundCentral():
		e.role = centralRole
		e.examineCentral(ctx)
	default:
		e.examineGateway(ctx)
	}
	return e.findings
}

// findServer looks where a gateway would be by the settings, and then where central would be.
func findServer(ctx context.Context, patient Patient) *exam {
	if patient.Central {
		return begin(ctx, patient, centralRole, patient.LoadCentral)
	}
	e := begin(ctx, patient, gatewayRole, patient.Load)
	if e.config == nil || e.answered() || e.hasGatewayData() {
		return e
	}
	other := begin(ctx, patient, centralRole, patient.LoadCentral)
	if other.config != nil && other.running == nil && (other.answered() || other.foundCentral()) {
		e, other = other, e
	}
	other.end()
	return e
}

// begin reads the settings, and asks the server that they name for its status.
func begin(ctx context.Context, patient Patient, r role, load func() (*config.Config, error)) *exam {
	e := &exam{Patient: patient, role: r}
	if e.run(ctx, "config", Configure, func(c *check, _ context.Context) string { return c.settings(load) }); e.config == nil {
		return e
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if e.client, e.callFailure = e.Dial(e.config.Addr); e.callFailure == nil {
		var resp *pb.GetStatusResponse
		resp, e.callFailure = e.client.GetStatus(ctx, &pb.GetStatusRequest{})
		e.version, e.running, e.central = resp.GetVersion(), resp.GetGateway(), resp.GetCentral()
	}
	return e
}

func (e *exam) end() {
	if e.client != nil {
		_ = e.client.Close() // Nothing is pending on it.
	}
}

func (e *exam) answered() bool { return status.Code(e.callFailure) != codes.Unavailable }

func (e *exam) hasGatewayData() bool { return gateway.HasData(e.config) && !central.HasData(e.config) }

func (e *exam) foundCentral() bool {
	if e.central != nil {
		return e.config.Source("data_dir") != "--data-dir" || !e.hasGatewayData()
	}
	return e.running == nil && (e.role == centralRole && e.answered() || central.HasData(e.config))
}

func (c *check) settings(load func() (*config.Config, error)) string {
	var err error
	if c.config, err = load(); err == nil {
		c.inFiles, err = c.config.CheckFiles()
	}
	if err != nil {
		c.fault(err.Error(), "correct it; meterd config show says where each setting came from")
		return ""
	}
	for _, certificate := range c.inFiles {
		c.expiry(certificate.Setting, certificate.Expires, "renew it; meterd takes the new files up by itself")
	}
	if c.config.Source("data_dir") == "default" && !kv.Exists(c.config.DataDir) && kv.Exists(c.role.packagedDir) {
		c.config.DataDir = c.role.packagedDir
	}
	return "the settings are valid"
}

// noAnswer explains why there is no status.
func (c *check) noAnswer() string {
	if c.answered() {
		c.fault(status.Convert(c.callFailure).Message(), "check --addr and --token-file")
	}
	return fmt.Sprintf("no %s answers at %s, so it is examined as a stopped one", c.role.name, c.config.Addr)
}

// storeRemedy gives that for a store which fails its check.
func (c *check) storeRemedy(err error, ifDamaged string) string {
	switch {
	case errors.Is(err, kv.ErrLocked):
		return "a " + c.role.name + " runs on it but does not answer; check --addr and --tls-ca, and its log"
	case errors.Is(err, kv.ErrNewer):
		return "use the version of meterd that wrote it, or a later one"
	case isDamage(err):
		return ifDamaged
	}
	return "run doctor with the " + c.role.name + "'s own user and settings, as with sudo -u meterd"
}

func isDamage(err error) bool {
	return errors.Is(err, kv.ErrDamaged) || status.Code(err) == codes.DataLoss
}
