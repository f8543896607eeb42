package alertlist

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	// deliveredKey has the number up to which each channel has had every alert. A build that knows
	// only this key repeats the alerts that passed another, and loses none.
	deliveredKey = "alert/delivered"
	furthestKey  = "alert/furthest"
	passedPrefix = "alert/p" // channel, number
)

// Progress says which alerts a channel has delivered: all up to Furthest, except those in Passed.
type Progress struct {
	Furthest uint64
	// Passed is in order, and must not be changed.
	Passed []uint64
}

func (p Progress) awaits(number uint64) bool {
	_, passed := slices.BinarySearch(p.Passed, number)
	return passed || number > p.Furthest
}

func (l *List) readProgress() error {
	delivered, err := kv.GetJSON[map[string]uint64](l.db, []byte(deliveredKey))
	if err != nil {
		return err
	}
	furthest, err := kv.GetJSON[map[string]uint64](l.db, []byte(furthestKey))
	if err != nil {
		return err
	}
	for channel, upTo := range delivered {
		l.progress[channel] = Progress{Furthest: max(upTo, furthest[channel])}
	}
	stale := l.db.Batch()
	for pair, err := range l.db.Scan(kv.Range{Prefix: passedPrefix}) {
		if err != nil {
			return err
		}
		channel, number := string(pair.Value), kv.Number(pair.Key)
		if p := l.progress[channel]; number > delivered[channel] && number < p.Furthest {
			p.Passed = append(p.Passed, number)
			l.progress[channel] = p
		} else { // It was left by a crash, an older build, or a channel that is no longer used.
			stale.Delete(slices.Clone(pair.Key))
		}
	}
	return stale.Flush()
}

// storeProgress ends a batch, so that a crash never leaves a channel further on than the keys of its passed alerts.
func (l *List) storeProgress(batch *kv.Batch, progress map[string]Progress) error {
	delivered, furthest := map[string]uint64{}, map[string]uint64{}
	for channel, p := range progress {
		delivered[channel], furthest[channel] = p.Furthest, p.Furthest
		if len(p.Passed) > 0 {
			delivered[channel] = p.Passed[0] - 1
		}
	}
	pair := func(key string, numbers map[string]uint64) kv.Pair {
		data, _ := json.Marshal(numbers) // Numbers always have an encoding.
		return kv.Pair{Key: []byte(key), Value: data}
	}
	batch.PutTogether(pair(deliveredKey, delivered), pair(furthestKey, furthest))
	if err := batch.Flush(); err != nil {
		return err
	}
	l.progress = progress
	return nil
}

// UseChannels forgets the others. A new one starts at the list's end, so that nobody acts on old alerts.
func (l *List) UseChannels(names ...string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	progress, changed := map[string]Progress{}, len(names) != len(l.progress)
	for _, name := range names {
		p, known := l.progress[name]
		if !known {
			p.Furthest, changed = l.last, true
		}
		progress[name] = p
	}
	if !changed {
		return nil
	}
	return l.storeProgress(l.db.Batch(), progress)
}

// Progress returns what a channel has delivered.
func (l *List) Progress(channel string) Progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress[channel]
}

// SetDelivered stores that a channel has delivered the alerts with these numbers, which are in order.
func (l *List) SetDelivered(channel string, numbers []uint64) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, p := l.db.Batch(), l.progress[channel]
	p.Passed = slices.Clone(p.Passed)
	for _, number := range numbers {
		if i, passed := slices.BinarySearch(p.Passed, number); passed {
			p.Passed = slices.Delete(p.Passed, i, i+1)
			batch.Delete(kv.Key(passedPrefix+channel, number))
		}
		for skipped := p.Furthest + 1; skipped < number; skipped++ {
			p.Passed = append(p.Passed, skipped)
			batch.Put(kv.Key(passedPrefix+channel, skipped), []byte(channel))
		}
		p.Furthest = max(p.Furthest, number)
	}
	progress := maps.Clone(l.progress)
	progress[channel] = p
	return l.storeProgress(batch, progress)
}
