package crashsim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"sync"
	"testing/synctest"
	"time"
)

// dice is one goroutine's source of chance.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice { return dice{rand.New(rand.NewPCG(seed, 0))} }

func (d dice) split() dice        { return newDice(d.Uint64()) }
func (d dice) oneIn(n int) bool   { return d.IntN(n) == 0 }
func (d dice) percent(p int) bool { return d.IntN(100) < p }

func (d dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.Int64N(int64(high-low)))
}

// outage is mostly short, and sometimes spans several windows.
func (d dice) outage() time.Duration {
	if d.oneIn(6) {
		return d.between(window/2, 4*window)
	}
	return d.between(50*time.Millisecond, 8*time.Second)
}

// world runs events in the order of their times, and keeps the record of a run.
type world struct {
	dice
	began  time.Time
	events []event

	trace  []string
	faults map[string]int
	// violation is the first broken promise. It ends the run.
	violation error

	mu     sync.Mutex
	posted []func()
	wake   chan struct{}
}

type event struct {
	at time.Time
	do func()
}

func newWorld(seed uint64) *world {
	return &world{dice: newDice(seed), began: time.Now(), faults: map[string]int{}, wake: make(chan struct{}, 1)}
}

func (w *world) after(delay time.Duration, do func()) {
	at := time.Now().Add(delay)
	w.events = slices.Insert(w.events, sort.Search(len(w.events), func(i int) bool { return w.events[i].at.After(at) }), event{at, do})
}

// post is how another goroutine reaches the world. The event runs at this same instant.
func (w *world) post(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.posted = append(w.posted, do)
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// runFor runs events until the time is up, or a promise is broken.
func (w *world) runFor(span time.Duration) {
	over := false
	w.after(span, func() { over = true })
	alarm := time.NewTimer(span)
	defer alarm.Stop()
	for !over && w.violation == nil {
		synctest.Wait()
		if do := w.next(); do != nil {
			do()
			continue
		}
		alarm.Reset(time.Until(w.events[0].at))
		select {
		case <-alarm.C:
		case <-w.wake:
		}
	}
}

func (w *world) next() (do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.posted) > 0:
		do, w.posted = w.posted[0], w.posted[1:]
	case !w.events[0].at.After(time.Now()):
		do, w.events = w.events[0].do, w.events[1:]
	}
	return do
}

// runUntil reports whether a condition came to hold within the limit.
func (w *world) runUntil(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); w.violation == nil && !holds(); w.runFor(w.between(4*time.Second, 5*time.Second)) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%14.9f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, args...))
}

// fault counts one that has struck, not one that was merely planned.
func (w *world) fault(kind string) {
	w.faults[kind]++
	w.note("fault: %s", kind)
}

func (w *world) violate(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf(format, args...)
		w.note("%v", w.violation)
	}
}

// must reports whether a step went through that no fault excuses.
func (w *world) must(step string, err error) bool {
	if err != nil {
		w.violate("%s: %v", step, err)
	}
	return err == nil
}
