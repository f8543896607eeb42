// Package upload sends a gateway's entries and snapshots to central over NATS JetStream, and fetches
// them back for a replacement. docs/formats.md describes the exchange.
//
// The stream is only a buffer. An entry counts as sent once central confirms it from its own store,
// and whatever central reports missing is sent again.
package upload

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/wait"
)

// Outbox is a gateway's committed output. Entries are numbered without gaps.
type Outbox interface {
	exchange.Prover
	// End returns the last entry's number, and a channel that is closed when there are more.
	End() (last uint64, grown <-chan struct{})
	// Entries returns the entries that follow after, up to limit. It fails if any of them is gone.
	Entries(after uint64, limit int) ([]billing.Entry, error)
	// Mark returns a time, and the last entry of the windows that ended by then.
	Mark(ctx context.Context) (until time.Time, last uint64)
	// Unbilled returns the start of the earliest window that usage still held may go to, or the zero time,
	// and the last entry that central must have for that to be true.
	Unbilled(ctx context.Context) (since time.Time, last uint64)
	// Snapshot pins the latest checkpoint, and returns the last entry that it holds. It returns nil if there is none.
	Snapshot() (image *checkpoint.Image, last uint64, err error)
	// Save stores the progress, for the next run's Config.
	Save(Progress) error
	// Held names the editions of central's that the gateway has.
	Held() map[exchange.Series]string
	// Attend hears central on the link that carries the log, until ctx ends.
	Attend(ctx context.Context, link exchange.Link)
}

// Progress is what an uploader must remember across restarts.
type Progress struct {
	Epoch uint64 `json:"epoch"`
	// Instance is made up with the epoch, and tells apart two data directories that claim one id.
	Instance string `json:"instance"`
	// Base is the number before the epoch's first entry.
	Base uint64 `json:"base"`
	// Confirmed is the last entry that central has stored, and Hash chains the epoch's entries up to it.
	Confirmed uint64 `json:"confirmed"`
	Hash      string `json:"hash,omitempty"`
	// Fenced, if set, says which gateway has taken this one's place.
	Fenced string `json:"fenced,omitempty"`
}

// NewProgress starts an epoch.
func NewProgress(epoch uint64) Progress { return Progress{Epoch: epoch, Instance: rand.Text()[:16]} }

// From makes a new epoch's first entry the one after base.
func (p Progress) From(base uint64) Progress {
	p.Base, p.Confirmed = base, base
	return p
}

// Route says how a gateway reaches its central.
type Route struct {
	// URL lists NATS servers, separated by commas.
	URL              string
	Central, Gateway string
	// Options carry the credentials and TLS settings.
	Options []nats.Option
}

// Config describes an uploader.
type Config struct {
	Route
	Progress         Progress
	Window           time.Duration
	SnapshotInterval time.Duration
	Logger           *slog.Logger
	// Version is that of this build, for central to show.
	Version string
}

// Status is an uploader's account of itself.
type Status struct {
	Connected bool
	// Problem says what holds the upload up, if anything does.
	Problem      string
	BytesSent    uint64
	LastSnapshot time.Time
	// lost says that pulses go unanswered.
	lost bool
}

// Uploader sends one outbox.
type Uploader struct {
	config Config
	outbox Outbox

	greeted chan struct{}
	greet   sync.Once
	finish  chan struct{}
	hurry   chan struct{}

	mu     sync.Mutex
	status Status
}

// New makes an uploader, which connects when Run is called.
func New(config Config, outbox Outbox) *Uploader {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Uploader{config: config, outbox: outbox, greeted: make(chan struct{}), finish: make(chan struct{}), hurry: make(chan struct{}, 1)}
}

// Greeted is closed once central has first answered, or has been found out of reach.
// By then a gateway that was fenced while it was off has saved that, if it could be told.
func (u *Uploader) Greeted() <-chan struct{} { return u.greeted }

// Finish makes Run return once every entry and a last snapshot are confirmed, or the uplink fails.
// Call it once, after the outbox has stopped growing.
func (u *Uploader) Finish() { close(u.finish) }

// SnapshotNow has the latest checkpoint sent without waiting for the interval.
func (u *Uploader) SnapshotNow() { wait.Wake(u.hurry) }

// Status reports on the upload.
func (u *Uploader) Status() Status {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.status.shown()
}

// update logs a problem when it begins, changes or ends.
func (u *Uploader) update(change func(*Status)) {
	u.mu.Lock()
	was := u.status.shown().Problem
	change(&u.status)
	problem := u.status.shown().Problem
	u.mu.Unlock()
	if problem != was && problem != "" {
		u.config.Logger.Warn("entries are not reaching central", "cause", problem)
	} else if problem != was {
		u.config.Logger.Info("entries are reaching central again")
	}
}

func (u *Uploader) report(problem string) { u.update(func(s *Status) { s.Problem = problem }) }
