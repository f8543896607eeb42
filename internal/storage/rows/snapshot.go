package rows

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/storage/kv"
)

// ErrUnmatched reports stored state that the job does not declare.
var ErrUnmatched = errors.New("stored state has no match in the job")

// Meta is what a checkpoint holds besides rows.
type Meta struct {
	Time      int64         `json:"time_ms"`
	Watermark int64         `json:"watermark_ms"`
	Operators []string      `json:"operators"`
	States    []Declaration `json:"states"`
	// Sinks holds each sink's token by UID, and the records that the barrier overtook by QueuedMark and their operator's.
	Sinks map[string][]byte `json:"sinks,omitempty"`
}

// QueuedMark files overtaken records among the tokens, where a build that does not know of them refuses them.
const QueuedMark = "queued for/"

// Unaligned reports that a snapshot holds records that are yet to be processed.
func Unaligned(m Meta) bool {
	for uid := range m.Sinks {
		if strings.HasPrefix(uid, QueuedMark) {
			return true
		}
	}
	return false
}

// Record is an encoded row under its stored key. An empty value marks a deletion.
type Record struct{ Key, Value []byte }

// Records is a stream of records in key order. It ends after an error.
type Records = iter.Seq2[Record, error]

// Snapshot is the store at one barrier. Later writes do not alter it.
type Snapshot struct {
	Meta
	// Records may be read on another goroutine, until [Store.Finish].
	Records Records
	// Full is set if Records holds every row, and not only those changed since the last completed snapshot.
	Full bool
	// Live counts all rows, changed or not.
	Live int
}

// Snapshot cuts a snapshot. [Store.Finish] must follow before the next one.
// It drops expired state from the rows that it encodes, and leaves the others to [Unexpired].
func (s *Store) Snapshot(now int64) (*Snapshot, error) {
	cut := s.backend.snapshot
	if s.shards != nil {
		cut = s.snapshotWithShards
	}
	snap, err := cut(now)
	if err != nil {
		return nil, err
	}
	snap.Time, snap.Live = now, s.Live()
	for _, t := range s.tables {
		snap.Operators = append(snap.Operators, t.uid)
		for _, st := range t.states {
			snap.States = append(snap.States, st.Declaration)
		}
	}
	return snap, nil
}

// Finish ends a snapshot. The changes of one that did not complete go into the next.
func (s *Store) Finish(completed bool) error {
	s.rewrite = s.rewrite && !completed
	err := s.backend.finish(completed)
	for _, shard := range s.shards {
		err = errors.Join(err, shard.Finish(completed))
	}
	return err
}

// Restore fills an empty store from a full snapshot.
func (s *Store) Restore(snap *Snapshot, dropUnmatched bool) error {
	if err := s.match(snap.Meta, dropUnmatched); err != nil {
		return err
	}
	for record, err := range snap.Records {
		if err != nil {
			return err
		}
		uid, key, keyless := SplitKey(string(record.Key))
		t := s.table(uid)
		if t == nil {
			continue
		}
		row := t.keyless
		if !keyless {
			if t.parts != nil {
				t = t.parts[Owner(key, len(t.parts))]
			}
			row = t.add(key)
		}
		if err := row.decode(record.Value); err != nil {
			return err
		}
		row.recount()
		row.touch()
		if keyless {
			continue
		}
		if err := t.store.backend.settle(t, row); err != nil {
			return err
		}
	}
	for _, t := range s.tables {
		if t.parts == nil {
			continue
		}
		if err := t.dealLists(); err != nil {
			return err
		}
	}
	for _, shard := range s.shards {
		shard.rewrite = s.rewrite
		if err := shard.backend.restored(); err != nil {
			return err
		}
	}
	return s.backend.restored()
}

// match compares stored declarations with the job's.
func (s *Store) match(stored Meta, dropUnmatched bool) error {
	var unmatched []string
	for _, uid := range stored.Operators {
		if s.table(uid) == nil && !slices.ContainsFunc(stored.States, func(d Declaration) bool { return d.Operator == uid }) {
			unmatched = append(unmatched, uid)
		}
	}
	for _, was := range stored.States {
		var st *State
		if t := s.table(was.Operator); t != nil {
			st = t.state(was.Name)
		}
		switch {
		case st == nil:
			unmatched = append(unmatched, was.ID())
		case st.Kind != was.Kind || st.Type != was.Type || st.Keyless != was.Keyless:
			return fmt.Errorf("state %s is stored as %s, but declared as %s", was.ID(), was.shape(), st.shape())
		case st.Version < was.Version:
			return fmt.Errorf("%w: state %s is stored at version %d, and this build reads up to %d", kv.ErrNewer, was.ID(), was.Version, st.Version)
		case st.Declaration != was:
			s.rewrite = true
			if was.TTL == 0 {
				st.ttlSince = stored.Time
				for _, part := range s.table(was.Operator).parts {
					part.states[st.index].ttlSince = stored.Time
				}
			}
		}
	}
	if len(unmatched) > 0 && !dropUnmatched {
		return fmt.Errorf("%w: %q", ErrUnmatched, unmatched)
	}
	s.rewrite = s.rewrite || len(unmatched) > 0
	return nil
}

func (d Declaration) shape() string {
	if d.Keyless {
		return "keyless " + d.Kind + " of " + d.Type
	}
	return d.Kind + " of " + d.Type
}
