// Package alertlist keeps the alerts that a server has raised, and how far each channel has delivered them.
package alertlist

import (
	"encoding/json"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/storage/kv"
)

// keptFor is well past a month, since a server may judge a period again until its end.
const keptFor = 90 * 24 * time.Hour

// The keys.
const (
	numberPrefix = "alert/n" // number
	idPrefix     = "alert/i" // id
	stagedPrefix = "alert/s" // number of the staging
	// lastKey outlasts the alerts, so that no number comes twice.
	lastKey      = "alert/last"
	forgottenKey = "alert/forgotten"
)

// List holds each alert once, numbered from 1, and how far each channel has delivered them. It is safe for concurrent use.
type List struct {
	db *kv.DB

	mu        sync.Mutex
	last      uint64
	forgotten int64
	progress  map[string]Progress
	grown     chan struct{}
}

// Numbered is an alert, and its place in a list.
type Numbered struct {
	Number uint64
	alert.Alert
}

// Open reads the list that a store holds among its other keys.
func Open(db *kv.DB) (_ *List, err error) {
	l := &List{db: db, progress: map[string]Progress{}, grown: make(chan struct{})}
	if l.last, err = kv.GetJSON[uint64](db, []byte(lastKey)); err != nil {
		return nil, err
	}
	if l.forgotten, err = kv.GetJSON[int64](db, []byte(forgottenKey)); err != nil {
		return nil, err
	}
	return l, l.readProgress()
}

// Add lists the alerts whose ids are new, and returns once they are synced.
func (l *List) Add(alerts ...alert.Alert) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, last, added := l.db.Batch(), l.last, map[string]bool{}
	for _, a := range alerts {
		idKey := []byte(idPrefix + a.ID)
		_, err := l.db.Get(idKey)
		if err == nil || added[a.ID] {
			continue
		} else if !errors.Is(err, kv.ErrNotFound) {
			return err
		}
		data, err := json.Marshal(a)
		if err != nil {
			return err
		}
		last++
		added[a.ID] = true
		count, _ := json.Marshal(last) // A number always has an encoding.
		batch.PutTogether(kv.Pair{Key: kv.Key(numberPrefix, last), Value: data}, kv.Pair{Key: idKey, Value: count}, kv.Pair{Key: []byte(lastKey), Value: count})
	}
	if last == l.last {
		return nil
	}
	if err := batch.Flush(); err != nil {
		return err
	}
	close(l.grown)
	l.last, l.grown = last, make(chan struct{})
	return nil
}

// Last returns the newest alert's number, and a channel that is closed when there is a newer one.
func (l *List) Last() (uint64, <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last, l.grown
}

// From yields the alerts from a number on, toward the newest or else the oldest.
func (l *List) From(number uint64, backward bool) iter.Seq2[Numbered, error] {
	return func(yield func(Numbered, error) bool) {
		for pair, err := range l.db.Scan(kv.Range{Prefix: numberPrefix, From: kv.Key(numberPrefix, number), Reverse: backward}) {
			var a Numbered
			if err == nil {
				a.Number, err = kv.Number(pair.Key), json.Unmarshal(pair.Value, &a.Alert)
			}
			if !yield(a, err) || err != nil {
				return
			}
		}
	}
}

// Get returns the alert with a number.
func (l *List) Get(number uint64) (alert.Alert, error) {
	return kv.FindJSON[alert.Alert](l.db, kv.Key(numberPrefix, number))
}

// Forgotten returns the start of the latest period of which an alert was dropped, in Unix milliseconds, or 0.
// Up to there, the list cannot tell whether an alert is new.
func (l *List) Forgotten() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.forgotten
}

// Prune drops old alerts that every channel has delivered.
func (l *List) Prune(now time.Time) error {
	l.mu.Lock()
	channels := slices.Collect(maps.Values(l.progress))
	l.mu.Unlock()
	batch := l.db.Batch()
	for a, err := range l.From(1, false) {
		if err != nil {
			return err
		}
		if now.Sub(a.At) < keptFor {
			break
		}
		if slices.ContainsFunc(channels, func(p Progress) bool { return p.awaits(a.Number) }) {
			continue
		}
		l.mu.Lock()
		// A wrong clock may have put the period far ahead of when its alert was raised.
		l.forgotten = max(l.forgotten, min(a.PeriodStart.UnixMilli(), a.At.UnixMilli()))
		forgotten := kv.Pair{Key: []byte(forgottenKey), Value: strconv.AppendInt(nil, l.forgotten, 10)}
		l.mu.Unlock()
		batch.PutTogether(kv.Pair{Key: kv.Key(numberPrefix, a.Number)}, kv.Pair{Key: []byte(idPrefix + a.ID)}, forgotten)
	}
	return batch.Flush()
}

// Stage stores alerts without listing them, under numbers that follow after. It returns the last of those numbers.
func (l *List) Stage(after uint64, alerts []alert.Alert) (uint64, error) {
	const together = 50 // Even with the longest ids, that many fit in one write.
	batch := l.db.Batch()
	for some := range slices.Chunk(alerts, together) {
		data, err := json.Marshal(some)
		if err != nil {
			return 0, err
		}
		after++
		batch.Put(kv.Key(stagedPrefix, after), data)
	}
	return after, batch.Flush()
}

// Release lists what is staged up to a number, and discards what is staged past it. It is safe to repeat after a crash.
func (l *List) Release(upTo uint64) error {
	const atOnce = 10_000
	var released []alert.Alert
	var staged [][]byte
	for pair, err := range l.db.Scan(kv.Range{Prefix: stagedPrefix}) {
		var some []alert.Alert
		if err == nil && kv.Number(pair.Key) <= upTo {
			err = json.Unmarshal(pair.Value, &some)
		}
		if released = append(released, some...); err == nil && len(released) >= atOnce {
			err, released = l.Add(released...), nil
		}
		if err != nil {
			return err
		}
		staged = append(staged, slices.Clone(pair.Key))
	}
	if err := l.Add(released...); err != nil || staged == nil {
		return err
	}
	batch := l.db.Batch()
	for _, key := range staged {
		batch.Delete(key)
	}
	return batch.Flush()
}
