package crashsim

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/ledger"
	"github.com/meterd/meterd/state"
)

// tolerance is the delay that is no fault.
const tolerance = 3 * time.Second

// message is what a device published, and the truth about it.
type message struct {
	device, payload string
	sent            time.Time
	stamp           int64
	boot            int
	// aheadOfClock says that it came again after it had reached a disk that was lost, while the clock of the same boot was set back to before it.
	aheadOfClock bool
	// up and down are the usage since the heartbeat before, for a counter too.
	up, down uint64
	// level is the value of a counter, in both directions together.
	level uint64
	// counts says that it is a counter's reading, and restarts that it is the first since a reboot.
	counts, restarts bool
	// heldBack says that it waited on its device, while newer ones may have gone ahead.
	heldBack bool
	// reached is the disk of the gateway that it was last delivered to.
	reached *disk
	// excused says that it was delivered to a disk that was then lost. It may go unbilled, but not be billed twice.
	excused bool
	// baseless says that it is no later than the first new reading to reach a replacement, so nothing shows its rise.
	baseless bool
}

type tariff struct {
	loaded       time.Time
	allowance    uint64
	nanosPerByte int64
}

// entry holds its tariff by name, so that two copies compare as equal.
type entry struct {
	billing.Entry
	tariff string
}

func entryOf(e billing.Entry) entry {
	name := e.Tariff.Name
	e.Tariff = nil
	return entry{e, name}
}

// model knows what was sent and what was ever shown, and nothing of how one became the other.
type model struct {
	*world
	plan       plan
	heartbeats map[string][]*message
	junk       []*message
	tariffs    map[string]tariff
	seen       map[billing.EntryID]entry
	// claims are the timestamps that each entry's evidence names. They only narrow the search for its heartbeats.
	claims map[billing.EntryID][]int64
	// shown is the last position that the present disk's ledger has shown.
	shown    uint64
	lostDisk bool
	// resumed holds the devices of which the present replacement has had a new heartbeat.
	resumed map[string]bool
	// unnamed holds the entries that may have a share of a heartbeat whose own entry went with a disk.
	unnamed    map[billing.EntryID]bool
	firstReady time.Time
}

func newModel(w *world, p plan) *model {
	return &model{
		world: w, plan: p, heartbeats: map[string][]*message{}, tariffs: map[string]tariff{},
		seen: map[billing.EntryID]entry{}, claims: map[billing.EntryID][]int64{}, unnamed: map[billing.EntryID]bool{},
	}
}

func (m *model) see(shown billing.Entry) {
	e := entryOf(shown)
	switch was, known := m.seen[e.ID]; {
	case !known:
		m.seen[e.ID] = e
		m.note("entry %s: %s %+v %v, %d heartbeats %v, %d bytes, %s at %s %v", e.ID, e.Device, e.Window, e.Kind, e.Heartbeats, e.Stamps, sumOf([]entry{e}).bytes(), e.Amount, e.tariff, e.Flags.Names())
	case !reflect.DeepEqual(was, e):
		m.violate("promise 3: entry %s was %+v, and is now %+v", e.ID, was, e)
	}
}

func (m *model) read(l *ledger.Ledger, after uint64) {
	for stored, err := range l.Scan(ledger.Query{After: after, Evidence: true}) {
		if !m.must("read the ledger", err) {
			return
		}
		if _, known := m.seen[stored.ID]; !known {
			for _, o := range stored.Observations() {
				m.claims[stored.ID] = append(m.claims[stored.ID], o.Heartbeat.Timestamp.UnixMilli())
			}
		}
		m.see(stored.Entry)
		m.shown = max(m.shown, stored.Position)
	}
}

// observe is a caller who follows the ledger.
func (m *model) observe(l *ledger.Ledger) { m.read(l, m.shown) }

// checkRestart looks at a ledger that is restored, and has not checkpointed since.
func (m *model) checkRestart(l *ledger.Ledger) {
	if end := l.Extent().End; end < m.shown {
		m.violate("promise 3: the ledger showed %d entries, and has %d after a restart", m.shown, end)
	}
	m.read(l, m.shown-min(m.shown, devices))
}

// loseDisk forgets what only a lost disk held. Central has the entries that are kept.
func (m *model) loseDisk(lost *disk, kept []billing.Entry) {
	for _, sent := range append(slices.Collect(maps.Values(m.heartbeats)), m.junk) {
		for _, message := range sent {
			if message.reached == lost {
				message.excused = true
			}
		}
	}
	maps.DeleteFunc(m.seen, func(id billing.EntryID, _ entry) bool {
		return !slices.ContainsFunc(kept, func(e billing.Entry) bool { return e.ID == id })
	})
	m.shown, m.lostDisk, m.resumed = 0, true, map[string]bool{}
	last := map[string]billing.Window{}
	for _, e := range kept {
		if w, known := last[e.Device]; e.Heartbeats > 0 && (!known || e.Window.Start+e.Window.Lap > w.Start+w.Lap) {
			last[e.Device] = e.Window
		}
	}
	for _, e := range kept {
		if e.Window == last[e.Device] {
			m.unnamed[e.ID] = true
		}
	}
}

// deliver notes that a message has reached a gateway. Entries hold no counter's value, so a replacement's first reading
// is a baseline. A backlog behind it looks the same whether or not the lost gateway billed a rise that covers it.
func (m *model) deliver(h *message, to *disk) {
	if m.lostDisk && h.counts && h.reached == nil && !m.resumed[h.device] {
		m.resumed[h.device] = true
		sent := m.heartbeats[h.device]
		for _, earlier := range sent[:slices.Index(sent, h)+1] {
			earlier.baseless = earlier.baseless || earlier.reached == nil
		}
	}
	h.reached = to
}

// settled reports that the gateway holds no unbilled usage: nothing waits, and the last window has closed.
func (s *simulation) settled() bool {
	counts, _ := s.inspect()
	if counts.Held > 0 || s.gateway.ledger.Extent().End != s.model.shown {
		return false
	}
	for _, d := range s.devices {
		last := d.sent[len(d.sent)-1]
		if !last.excused && !d.restless && !slices.ContainsFunc(slices.Collect(maps.Values(s.model.seen)), func(e entry) bool { return e.Device == d.id && e.Stamps.Last == last.stamp }) {
			return false
		}
	}
	s.runFor(5 * window) // A counter's window waits three more for the reading after it.
	return true
}

func (s *simulation) inspect() (counts billing.Counts, rejected map[string]bool) {
	g, rejected := s.gateway, map[string]bool{}
	s.must("ask the task", g.task.Peek(g.ctx, billing.UID, "", func(state.Context) {
		counts = g.meter.Counts()
		for r, err := range g.ledger.Rejections(0) {
			if err == nil && r.Cause != "" {
				rejected[string(r.Payload)] = true
			}
		}
	}))
	return counts, rejected
}

func (s *simulation) auditGateway() {
	if s.gateway == nil {
		s.violate("the gateway has ended after the storm")
		return
	}
	m := s.model
	m.read(s.gateway.ledger, 0)
	entries := slices.SortedFunc(maps.Values(m.seen), func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.ID.Epoch, b.ID.Epoch), cmp.Compare(a.ID.Seq, b.ID.Seq))
	})
	var published, sent int64
	c, rejected := s.inspect()
	for _, d := range slices.Concat(s.devices, s.sleepers) {
		published += int64(len(d.sent))
		sent += int64(len(d.sent) - m.excuseRefused(d, rejected))
		if d.counts {
			m.auditCounter(d, entries)
		} else {
			m.auditDeltas(d, entries)
		}
	}
	if c.Received != c.Accepted+c.Duplicate+c.Rejected || c.Held != 0 || !m.lostDisk && (c.Accepted < sent || c.Accepted > published) {
		m.violate("promise 4: %d heartbeats were sent, and the counts are %+v", sent, c)
	}
	for _, junk := range m.junk {
		if !junk.excused && !rejected[junk.payload] {
			m.violate("promise 4: %q is not kept with a cause", junk.payload)
		}
	}
}

// excuseRefused excuses the heartbeats that are kept as rejections because they came among old timestamps,
// whose evidence was gone. It returns their number.
func (m *model) excuseRefused(d *device, rejected map[string]bool) (count int) {
	if !m.plan.prunes && !m.lostDisk {
		return 0
	}
	var newest int64
	for _, h := range d.sent {
		named := fmt.Sprintf(`{"device_id":%q,"timestamp":%q`, d.id, time.UnixMilli(h.stamp).UTC().Format(time.RFC3339Nano))
		isNamed := func(payload string) bool { return strings.HasPrefix(payload, named) }
		if (h.stamp < newest || h.heldBack) && slices.ContainsFunc(slices.Collect(maps.Keys(rejected)), isNamed) {
			h.excused = true
			count++
		}
		newest = max(newest, h.stamp)
	}
	return count
}

// account is one window of one device.
type account struct {
	billing.Window
	entries    []entry
	heartbeats []*message
}

// file adds an entry, and the heartbeats behind it, to its window's account.
func file(accounts []*account, e entry, billed []*message) []*account {
	at := slices.IndexFunc(accounts, func(a *account) bool { return a.Window == e.Window })
	if at < 0 {
		at, accounts = len(accounts), append(accounts, &account{Window: e.Window})
	}
	a := accounts[at]
	a.entries, a.heartbeats = append(a.entries, e), append(a.heartbeats, billed...)
	return accounts
}

// sum is what some entries come to, less the bytes that they withdraw.
type sum struct {
	up, down   int64
	heartbeats uint64
}

func (s sum) bytes() int64 { return s.up + s.down }

func (s sum) reaches(other sum) bool {
	return s.up >= other.up && s.down >= other.down && s.heartbeats >= other.heartbeats
}

func (s *sum) add(h *message) {
	s.up, s.down, s.heartbeats = s.up+int64(h.up), s.down+int64(h.down), s.heartbeats+1
}

func sumOf(entries []entry) (s sum) {
	for _, e := range entries {
		s.up += int64(e.Up) - int64(e.WithdrawnUp)
		s.down += int64(e.Down) - int64(e.WithdrawnDown)
		s.heartbeats += e.Heartbeats
	}
	return s
}

// auditPrice demands one bill and then adjustments, which sum to the price of the window's bytes.
func (m *model) auditPrice(a *account) {
	bill := a.entries[0]
	var amount billing.Money
	for i, e := range a.entries {
		if amount += e.Amount; (e.Kind == billing.Bill) != (i == 0) || e.tariff != bill.tariff {
			m.violate("promise 3: entry %s is number %d of its window, yet a %s at %s", e.ID, i+1, e.Kind, e.tariff)
		}
	}
	total := sumOf(a.entries)
	if total.up < 0 || total.down < 0 {
		m.violate("promise 1: the window of entry %s has more bytes withdrawn than billed", bill.ID)
	}
	t, bytes := m.tariffs[bill.tariff], uint64(total.bytes())
	if want := billing.Money(int64(bytes-min(bytes, t.allowance)) * t.nanosPerByte); amount != want {
		m.violate("promise 1: the window of entry %s has %d bytes, which cost %s and not %s", bill.ID, bytes, want, amount)
	}
	// A gateway's first tariff has to cover the time before it too.
	if t.loaded.After(m.firstReady) && !m.plan.clockSteps && !m.lostDisk && t.loaded.Truncate(time.Millisecond).After(a.Begins()) {
		m.violate("promise 2: entry %s is priced by a tariff that was loaded after its window began", bill.ID)
	}
}

// estimates reports that the gateway cannot know just when a device's heartbeats were sent.
func (m *model) estimates(d *device) bool {
	return m.plan.clockSteps || !m.plan.warmsUp || m.lostDisk || d.restless
}
