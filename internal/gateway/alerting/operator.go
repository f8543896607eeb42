// Package alerting is the operator that raises a gateway's alerts. It stands between the meter and the ledger,
// passes all output on, and judges each entry by the rules in force.
//
// The rules and the time spent listening come from outside the journal, so a replay may raise an alert later than the
// first run did. An alert's id depends on neither, and the list takes each id once.
package alerting

import (
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// UID is the operator's in checkpoints.
const UID = "alerts"

// rememberedFor covers the longest period, and entries that come late for it.
const rememberedFor = 45 * 24 * time.Hour

// Rules are those of the settings and of the catalog. They must not change once they are in force.
type Rules struct {
	All []alert.Rule
	// Catalog gives the zone and the allowances. It may be nil.
	Catalog *catalog.Catalog
}

// Gateway is what the operator asks of the gateway around it.
type Gateway struct {
	// Rules may return nil for none.
	Rules func() *Rules
	// Listening is how long the gateway has been able to hear devices without a break.
	Listening func() time.Duration
	List      *alertlist.List
}

type callback = *keyed.Context[billing.Output]

type operator struct {
	Gateway
	usage state.Aggregating[charge, tally, tally]
	// raised holds the latest period that each rule has fired for, which spares the list all but the first entry past a line.
	raised state.Map[string, int64]
	heard  state.Value[lastHeard]
	// staged is the last staging that a checkpoint covers.
	staged state.Value[int64]

	pending  []alert.Alert
	isStaged bool
	periods  periods
}

// Before puts the operator in front of the rest of a chain.
func Before(next keyed.Chain[billing.Output], g Gateway) keyed.Chain[billing.Output] {
	return keyed.Process(UID, deviceOf, func(r *state.Registry) *operator {
		return &operator{
			Gateway: g,
			usage:   state.NewAggregating(r, "usage", tallyCodec(), tally.plus, func(t tally) tally { return t }, state.TTL(rememberedFor)),
			raised:  state.NewMap(r, "raised", state.String(), state.Int64(), state.TTL(rememberedFor)),
			heard:   state.NewValue(r, "heard", lastHeardCodec()),
			staged:  state.NewValue(r, "staged", state.Int64(), state.Keyless()),
		}
	}, next)
}

func deviceOf(out billing.Output) string {
	if out.Closed == nil {
		return ""
	}
	return out.Closed.Device
}

func (o *operator) Process(c callback, out billing.Output) error {
	c.Emit(out)
	if rules := o.Rules(); rules != nil && out.Closed != nil {
		o.judgeUsage(c, rules, &out.Closed.Entry)
		o.noteHeard(c, rules, &out.Closed.Entry)
	}
	return nil
}

func (o *operator) judgeUsage(c callback, rules *Rules, e *billing.Entry) {
	var added *charge
	var used tally
	for i := range rules.All {
		rule := &rules.All[i]
		if rule.Silent > 0 || !rule.Covers(e.Device, "") {
			continue
		}
		if added == nil {
			added = o.periods.place(e, rules.Catalog)
			o.usage.Add(c, *added)
			used, _ = o.usage.Get(c)
		}
		start := added.starts[rule.Per-books.Hour]
		if usage := used.latest(rule, added.allowance); rule.IsCrossedBy(usage) {
			usage.Currency = e.Tariff.Currency
			if usage.Allowance > 0 {
				usage.EqualsBefore = o.periods.calendar.EqualsBefore(e.Device, e.Window.Start)
			}
			o.raise(c, rule, start, usage)
		}
	}
}

func (o *operator) raise(c callback, rule *alert.Rule, periodStart int64, usage alert.Usage) {
	line := rule.ID() + usage.IDSuffix()
	if latest, fired := o.raised.Get(c, line); fired && latest == periodStart {
		return
	}
	o.raised.Set(c, line, periodStart)
	o.pending = append(o.pending, rule.Raise(alert.Subject{Device: c.Key()}, periodStart, usage, time.Now()))
	c.RequestCheckpoint()
}

// Snapshot stages the alerts since the last barrier. Like entries, they show only once a checkpoint covers them.
func (o *operator) Snapshot(c callback) error {
	if len(o.pending) == 0 {
		return nil
	}
	last, _ := o.staged.Get(c)
	next, err := o.List.Stage(uint64(last), o.pending)
	if err == nil {
		o.staged.Set(c, int64(next))
		o.pending, o.isStaged = nil, true
	}
	return err
}

// CheckpointComplete lists what the checkpoint covers.
func (o *operator) CheckpointComplete(c callback) error {
	if !o.isStaged {
		return nil
	}
	o.isStaged = false
	return o.Open(c)
}

// Open lists what a crash left staged and covered. The rest is raised again by the replay.
func (o *operator) Open(c callback) error {
	last, _ := o.staged.Get(c)
	return o.List.Release(uint64(last))
}
