package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
)

// ImportEpoch holds imported entries whose own ids were taken.
const ImportEpoch = 0

// Member is what central knows of one gateway. Once readers can see a member, a round changes only a copy of it.
type Member struct {
	ID string `json:"id"`
	// Logs are in the order of their epochs. The last one is current.
	Logs      []Log               `json:"logs"`
	Snapshots []exchange.Snapshot `json:"snapshots,omitempty"` // oldest first

	LastContact time.Time     `json:"last_contact"`
	Mark        time.Time     `json:"mark"`
	Unbilled    time.Time     `json:"unbilled,omitzero"`
	Window      time.Duration `json:"window_ns"`
	Entries     uint64        `json:"entries"`
	Retired     bool          `json:"retired,omitempty"`
	SetAside    uint64        `json:"set_aside,omitempty"`
	Problem     string        `json:"problem,omitempty"`
	ProblemAt   time.Time     `json:"problem_at,omitzero"`
	// retiredAt is when this process retired it.
	retiredAt time.Time
	// Version is that of the gateway's build, if it says.
	Version string `json:"version,omitempty"`
	// TakesQuestions says that the gateway's build answers central's questions.
	TakesQuestions bool `json:"attends,omitempty"`
	// SendsPulses says that the gateway's build does, so that their absence means something.
	SendsPulses bool `json:"pulses,omitempty"`
	// CatalogHash is that of the catalog which the gateway last said it has.
	CatalogHash string `json:"catalog_hash,omitempty"`
	// DevicesHash is the same for the devices' credentials.
	DevicesHash string `json:"devices_hash,omitempty"`
	// Unheard is set by a restore that found newer entries than the backup's, until the gateway next sends.
	Unheard bool `json:"unheard,omitempty"`
}

// Log is the unbroken prefix of one epoch's entries that is stored.
type Log struct {
	Epoch    uint64 `json:"epoch"`
	Instance string `json:"instance"`
	Host     string `json:"host,omitempty"`
	// Begun is false between a takeover and the replacement's first message, which gives the Base.
	Begun  bool              `json:"begun"`
	Base   uint64            `json:"base"`
	Stored exchange.Position `json:"stored"`
	// Handed is where Stored stood when the next epoch began.
	Handed  uint64  `json:"handed,omitempty"`
	StandIn StandIn `json:"stand_in,omitzero"`
}

// StandIn takes the place of a log's last entry, which retention has dropped, as the [Member.Witness].
type StandIn struct {
	// For is that last entry's number. Seq is that of an entry that was kept, or 0 if there is none.
	For uint64 `json:"for"`
	Seq uint64 `json:"seq"`
}

// Span returns the log's sequence numbers.
func (l Log) Span() exchange.Span {
	return exchange.Span{Epoch: l.Epoch, After: l.Base, Last: l.Stored.Seq, Handed: l.Handed}
}

// Witness names an entry of the current epoch that the entry store must have: the last one, if that is kept.
func (m *Member) Witness() (_ billing.EntryID, exists bool) {
	if len(m.Logs) == 0 {
		return billing.EntryID{}, false
	}
	log := m.Logs[len(m.Logs)-1]
	id := billing.EntryID{Gateway: m.ID, Epoch: log.Epoch, Seq: log.Stored.Seq}
	if id.Seq == log.StandIn.For {
		id.Seq = log.StandIn.Seq
	}
	return id, id.Seq > log.Base
}

// Clone returns a copy that may be changed.
func (m *Member) Clone() *Member {
	c := *m
	c.Logs, c.Snapshots = slices.Clone(m.Logs), slices.Clone(m.Snapshots)
	return &c
}

// Epoch is the current one, or 0 before the first.
func (m *Member) Epoch() uint64 {
	if len(m.Logs) == 0 {
		return 0
	}
	return m.Logs[len(m.Logs)-1].Epoch
}

// Instance is that of the current epoch, which the member must have.
func (m *Member) Instance() string { return m.Logs[len(m.Logs)-1].Instance }

// Log returns an epoch's log, which it adds for the sender if there is none.
func (m *Member) Log(sender exchange.Sender) *Log {
	i, found := slices.BinarySearchFunc(m.Logs, sender.Epoch, func(l Log, epoch uint64) int { return cmp.Compare(l.Epoch, epoch) })
	if !found {
		m.Logs = slices.Insert(m.Logs, i, Log{Epoch: sender.Epoch, Instance: sender.Instance, Host: sender.Host})
	}
	return &m.Logs[i]
}

// NewestSnapshot is zero if there is none.
func (m *Member) NewestSnapshot() exchange.Snapshot {
	if len(m.Snapshots) == 0 {
		return exchange.Snapshot{}
	}
	return m.Snapshots[len(m.Snapshots)-1]
}

// Awaited reports whether answers depend on this gateway.
func (m *Member) Awaited() bool { return !m.Retired && m.Epoch() > 0 && m.ID != books.CentralID }

// Behind reports that the gateway may yet send usage from before a period's end. A zero end means about now.
func (m *Member) Behind(periodEnd time.Time) bool {
	return m.Awaited() && (books.IsBehind(m.Mark, periodEnd, m.Window) || books.HoldsBack(m.Unbilled, periodEnd))
}

// lastWords is how long after its retirement a gateway's progress marks may be ones that were already in the stream.
const lastWords = 5 * time.Second

// Retire stops answers from waiting for the gateway.
func (m *Member) Retire(now time.Time) { m.Retired, m.retiredAt = true, now }

// Hear notes a message, which shows that a retired gateway is back.
func (m *Member) Hear(now time.Time, newEntries bool) {
	m.LastContact, m.Unheard = now.UTC(), false
	m.Retired = m.Retired && !newEntries && now.Sub(m.retiredAt) < lastWords
}

// Held names the edition that the gateway last said it has.
func (m *Member) Held(series exchange.Series) string {
	if series == exchange.Catalogs {
		return m.CatalogHash
	}
	return m.DevicesHash
}
