package central

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

// The keys of central's own store.
const (
	memberPrefix   = "m" // gateway
	manifestPrefix = "s" // gateway, snapshot id
	chunkPrefix    = "k" // gateway, chunk id
	evidencePrefix = "e" // gateway, epoch, number
	asidePrefix    = "a" // gateway, hash of a message that was set aside
)

// importEpoch holds imported entries whose own ids were taken.
const importEpoch = 0

// member is what central knows of one gateway. Once readers can see a member, a round changes only a copy of it.
type member struct {
	ID string `json:"id"`
	// Logs are in the order of their epochs. The last one is current.
	Logs      []epochLog          `json:"logs"`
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
	// Attends says that the gateway's build hears questions.
	Attends bool `json:"attends,omitempty"`
	// CatalogHash is that of the catalog which the gateway last said it has.
	CatalogHash string `json:"catalog_hash,omitempty"`
	// DevicesHash is the same for the devices' credentials.
	DevicesHash string `json:"devices_hash,omitempty"`
	// Unheard is set by a restore that found newer entries than the backup's, until the gateway next sends.
	Unheard bool `json:"unheard,omitempty"`
}

// epochLog is the unbroken prefix of one epoch's entries that is stored.
type epochLog struct {
	Epoch    uint64 `json:"epoch"`
	Instance string `json:"instance"`
	Host     string `json:"host,omitempty"`
	// Begun is false between a takeover and the replacement's first message, which gives the Base.
	Begun  bool              `json:"begun"`
	Base   uint64            `json:"base"`
	Stored exchange.Position `json:"stored"`
	// Handed is where Stored stood when the next epoch began.
	Handed uint64 `json:"handed,omitempty"`
}

func (m *member) clone() *member {
	c := *m
	c.Logs, c.Snapshots = slices.Clone(m.Logs), slices.Clone(m.Snapshots)
	return &c
}

func (m *member) epoch() uint64 {
	if len(m.Logs) == 0 {
		return 0
	}
	return m.Logs[len(m.Logs)-1].Epoch
}

// instance is that of the current epoch, which the member must have.
func (m *member) instance() string { return m.Logs[len(m.Logs)-1].Instance }

// log returns an epoch's log, which it adds for the sender if there is none.
func (m *member) log(sender exchange.Sender) *epochLog {
	i, found := slices.BinarySearchFunc(m.Logs, sender.Epoch, func(l epochLog, epoch uint64) int { return cmp.Compare(l.Epoch, epoch) })
	if !found {
		m.Logs = slices.Insert(m.Logs, i, epochLog{Epoch: sender.Epoch, Instance: sender.Instance, Host: sender.Host})
	}
	return &m.Logs[i]
}

func (m *member) newestSnapshot() exchange.Snapshot {
	if len(m.Snapshots) == 0 {
		return exchange.Snapshot{}
	}
	return m.Snapshots[len(m.Snapshots)-1]
}

// awaited reports whether answers depend on this gateway.
func (m *member) awaited() bool { return !m.Retired && m.epoch() > 0 && m.ID != books.CentralID }

func (m *member) behind(periodEnd time.Time) bool {
	return m.awaited() && (books.IsBehind(m.Mark, periodEnd, m.Window) || books.HoldsBack(m.Unbilled, periodEnd))
}

// fleet is the members as of the last completed round.
type fleet struct {
	mu      sync.Mutex
	members map[string]*member
	changed chan struct{}
}

func (f *fleet) load(db *kv.DB) error {
	f.members, f.changed = map[string]*member{}, make(chan struct{})
	for pair, err := range db.Scan(kv.Range{Prefix: memberPrefix}) {
		m := &member{}
		if err == nil {
			err = json.Unmarshal(pair.Value, m)
		}
		if err != nil {
			return err
		}
		f.members[m.ID] = m
	}
	return nil
}

func (f *fleet) member(id string) *member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[id]
}

// all returns the members by id, and a channel that is closed when any changes.
func (f *fleet) all() ([]*member, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.members), func(a, b *member) int { return strings.Compare(a.ID, b.ID) }), f.changed
}

func (f *fleet) publish(members map[string]*member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(f.members, members)
	close(f.changed)
	f.changed = make(chan struct{})
}

// lastWords is how long after its retirement a gateway's progress marks may be ones that were already in the stream.
const lastWords = 10 * roundTime

func (m *member) retire(now time.Time) { m.Retired, m.retiredAt = true, now }

// hear notes a message, which shows that a retired gateway is back.
func (m *member) hear(now time.Time, newEntries bool) {
	m.LastContact, m.Unheard = now.UTC(), false
	m.Retired = m.Retired && !newEntries && now.Sub(m.retiredAt) < lastWords
}
