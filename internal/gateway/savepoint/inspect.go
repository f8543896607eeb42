// Package savepoint looks into a savepoint file, and writes copies with parts left out.
// It needs no codecs, so it works on any job's state.
package savepoint

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/storage/rows"
)

// largestKeys is how many a state's summary names.
const largestKeys = 3

// State sums up one declared state.
type State struct {
	rows.Declaration
	Keys, Items, Bytes int64
	Largest            []KeySize
}

// KeySize is what one key holds of a state.
type KeySize struct {
	Key   string
	Bytes int64
}

// row is one key's state in one operator.
type row struct {
	rows.StoredRow
	operator, key string
	keyless       bool
}

func parseRow(record rows.Record) (r row, err error) {
	r.operator, r.key, r.keyless = rows.SplitKey(string(record.Key))
	r.StoredRow, err = rows.Parse(record.Value)
	return r, err
}

func eachRow(s *checkpoint.Image, visit func(row)) error {
	for record, err := range s.Snapshot().Records {
		var r row
		if err == nil {
			r, err = parseRow(record)
		}
		if err != nil {
			return err
		}
		visit(r)
	}
	return nil
}

// States sums up every state.
func States(s *checkpoint.Image) (states []State, _ error) {
	for _, d := range s.Snapshot().States {
		states = append(states, State{Declaration: d})
	}
	return states, eachRow(s, func(r row) {
		for _, cell := range r.Cells {
			if i := slices.IndexFunc(states, func(s State) bool { return s.Operator == r.operator && s.Name == cell.Name }); i >= 0 {
				states[i].add(r.key, cell)
			}
		}
	})
}

func (s *State) add(key string, cell rows.StoredCell) {
	size := KeySize{Key: key}
	for _, item := range cell.Items {
		size.Bytes += int64(len(item.Key) + len(item.Value))
	}
	s.Keys, s.Items, s.Bytes = s.Keys+1, s.Items+int64(len(cell.Items)), s.Bytes+size.Bytes
	if !s.Keyless {
		s.Largest = append(s.Largest, size)
		slices.SortStableFunc(s.Largest, func(a, b KeySize) int { return cmp.Compare(b.Bytes, a.Bytes) })
		s.Largest = s.Largest[:min(len(s.Largest), largestKeys)]
	}
}

// Value is one thing that a key holds: a value, an element, a map entry or a timer.
type Value struct{ Operator, State, Text string }

// Values lists what a key holds. The empty key stands for state that has none.
func Values(s *checkpoint.Image, key string) (values []Value, _ error) {
	return values, eachRow(s, func(r row) {
		if r.key != key {
			return
		}
		for _, cell := range r.Cells {
			for _, item := range cell.Items {
				values = append(values, Value{r.operator, cell.Name, describe(r.operator, cell, item)})
			}
		}
		for domain, name := range []string{rows.Processing: "(timer)", rows.Event: "(event timer)"} {
			for _, at := range r.Timers[domain] {
				values = append(values, Value{r.operator, name, time.UnixMilli(at).UTC().Format(time.RFC3339Nano)})
			}
		}
	})
}

func describe(operator string, cell rows.StoredCell, item rows.Item) string {
	if text, ok := billing.Describe(cell.Name, item.Value); ok && operator == billing.UID {
		return text
	}
	if len(item.Key) > 0 {
		return fmt.Sprintf("%q: %q", item.Key, item.Value)
	}
	return string(item.Value)
}
