package savepoint

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/parse"
	"github.com/meterd/meterd/internal/storage/rows"
)

// Edit says what to leave out.
type Edit struct {
	// States are named as operator/state, or by the state alone.
	States, Keys []string
	// ExpiredAt, if set, drops what a TTL has ended by then.
	ExpiredAt time.Time
}

// Loss is what an edit would do to bills.
type Loss struct {
	// Unbilled counts the devices that lose usage which is not billed yet.
	Unbilled int
	// Forgotten counts those whose retries would no longer be recognised.
	Forgotten int
}

func (e Edit) dropsState(operator, name string) bool {
	return slices.Contains(e.States, name) || slices.Contains(e.States, operator+"/"+name)
}

// strip leaves in the row only what the edit keeps.
func (e Edit) strip(r *row) {
	if !r.keyless && slices.Contains(e.Keys, r.key) {
		r.StoredRow = rows.StoredRow{}
	}
	r.Cells = slices.DeleteFunc(r.Cells, func(cell rows.StoredCell) bool { return e.dropsState(r.operator, cell.Name) })
}

// Check refuses a name that matches nothing, and works out the loss.
func (e Edit) Check(s *checkpoint.Savepoint) (loss Loss, _ error) {
	var known []string
	for _, d := range s.Snapshot().States {
		known = append(known, d.Name, d.Operator+"/"+d.Name)
	}
	for _, name := range e.States {
		if !slices.Contains(known, name) {
			hint := parse.Suggest(name, known, "meterd savepoint inspect lists its states")
			return loss, fmt.Errorf("%w: the savepoint has no state %q; %s", config.ErrInvalid, name, hint)
		}
	}
	absent := slices.Clone(e.Keys)
	err := eachRow(s.Image, func(r row) {
		absent = slices.DeleteFunc(absent, func(key string) bool { return !r.keyless && key == r.key })
		if r.operator != billing.UID {
			return
		}
		dropped := func(cell rows.StoredCell) bool {
			return slices.Contains(e.Keys, r.key) || e.dropsState(r.operator, cell.Name)
		}
		forgotten := slices.ContainsFunc(r.Cells, func(cell rows.StoredCell) bool { return cell.Name == "device" && dropped(cell) })
		if forgotten {
			loss.Forgotten++
		}
		// Without its device state, nothing closes a device's open windows.
		if slices.ContainsFunc(r.Cells, func(cell rows.StoredCell) bool { return (forgotten || dropped(cell)) && holdsUsage(cell) }) {
			loss.Unbilled++
		}
	})
	if err == nil && len(absent) > 0 {
		err = fmt.Errorf("%w: the savepoint has no key %q", config.ErrInvalid, absent[0])
	}
	return loss, err
}

func holdsUsage(cell rows.StoredCell) bool {
	return slices.ContainsFunc(cell.Items, func(item rows.Item) bool { return billing.HoldsUsage(cell.Name, item.Value) })
}

// Write writes the edited savepoint. The ledger and evidence go along unchanged.
func (e Edit) Write(out io.Writer, s *checkpoint.Savepoint) error {
	snapshot := s.Snapshot()
	records := snapshot.Records
	if !e.ExpiredAt.IsZero() {
		records = rows.Unexpired(records, rows.Meta{Time: e.ExpiredAt.UnixMilli(), States: snapshot.States})
	}
	snapshot.States = slices.DeleteFunc(slices.Clone(snapshot.States), func(d rows.Declaration) bool { return e.dropsState(d.Operator, d.Name) })
	snapshot.Records = func(yield func(rows.Record, error) bool) {
		for record, err := range records {
			var r row
			if err == nil {
				r, err = parseRow(record)
			}
			e.strip(&r)
			record.Value = r.Encode()
			if (err != nil || record.Value != nil) && !yield(record, err) {
				return
			}
		}
	}
	return checkpoint.WriteSavepoint(out, snapshot, s.Attachments())
}
