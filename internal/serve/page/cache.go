package page

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/internal/serve/access"
)

const (
	// patience is how long into its visit a browser waits for a fresh answer.
	patience = 100 * time.Millisecond
	// keptFor, times what an answer took, is how long it serves. A page left open so takes a twentieth of a core for each.
	keptFor     = 20
	loadTimeout = 2 * time.Minute
	loadsAtOnce = 2
	// customersAtOnce is how many customers may have a page open, and all keep its answers.
	customersAtOnce = 64
)

// errPending says that the first answer to a question is still being worked out.
var errPending = errors.New("still adding up")

// loads are the goroutines that work answers out. They outlast the visits that start them.
type loads struct {
	ctx    context.Context
	cancel context.CancelFunc
	// running is held for reading by each load.
	running sync.RWMutex
}

func newLoads() *loads {
	l := &loads{}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

func (l *loads) stop() {
	l.cancel()
	l.running.Lock() // It stays locked, so that no load starts later.
}

// cache keeps costly answers, so that no page waits long for one.
type cache[K comparable, V any] struct {
	loads *loads
	mu    sync.Mutex
	// Customers have a shelf of their own, so that they never push out or hold up the staff's answers.
	staff, customers shelf[K, V]
}

type shelf[K comparable, V any] struct {
	turns chan struct{}
	slots *lru.Cache[question[K], *slot[V]]
}

func newShelf[K comparable, V any](size int) shelf[K, V] {
	slots, _ := lru.New[question[K], *slot[V]](size) // New fails only on a size below 1.
	return shelf[K, V]{make(chan struct{}, loadsAtOnce), slots}
}

// question is a key, and whom its answer is worked out for. No other caller gets that answer.
type question[K comparable] struct {
	key    K
	caller access.Caller
}

type slot[V any] struct {
	// last is nil before the first answer.
	last *answer[V]
	// loading is closed when the load in progress ends. It is nil while there is none.
	loading chan struct{}
}

type answer[V any] struct {
	value        V
	err          error
	began, until time.Time
}

func newCache[K comparable, V any](l *loads, size int) *cache[K, V] {
	return &cache[K, V]{loads: l, staff: newShelf[K, V](size), customers: newShelf[K, V](size + customersAtOnce)}
}

// get returns an answer that is fresh if it comes in time, and otherwise the last one, or errPending.
// Visits share the value, so none may change it.
func (c *cache[K, V]) get(v *visit, key K, load func(context.Context) (V, error)) (none V, _ error) {
	on, caller := &c.staff, access.Caller{Scope: access.Readers}
	if visitor := access.CallerOf(v.ctx); !visitor.SeesAll() {
		on, caller = &c.customers, access.Caller{Customer: visitor.Customer, Scope: visitor.Scope}
	}
	s, loading := c.renew(on, question[K]{key, caller}, load)
	if loading != nil {
		var impatience <-chan time.Time
		if v.refreshes {
			impatience = time.After(time.Until(v.now.Add(patience)))
		}
		select {
		case <-loading:
		case <-impatience:
		case <-v.ctx.Done():
			return none, v.ctx.Err()
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.last == nil {
		v.Pending = true
		return none, errPending
	}
	if s.last.began.Before(v.AsOf) {
		v.AsOf = s.last.began
	}
	return s.last.value, s.last.err
}

// renew starts a load, unless the question's answer is still good or is being loaded.
func (c *cache[K, V]) renew(on *shelf[K, V], q question[K], load func(context.Context) (V, error)) (_ *slot[V], loading <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, known := on.slots.Get(q)
	if !known {
		s = &slot[V]{}
		on.slots.Add(q, s)
	}
	if s.loading == nil && (s.last == nil || time.Now().After(s.last.until)) {
		s.loading = make(chan struct{})
		go func() {
			loaded := c.run(on.turns, q.caller, load)
			c.mu.Lock()
			defer c.mu.Unlock()
			close(s.loading)
			s.last, s.loading = &loaded, nil
		}()
	}
	return s, s.loading
}

func (c *cache[K, V]) run(turns chan struct{}, caller access.Caller, load func(context.Context) (V, error)) (a answer[V]) {
	if !c.loads.running.TryRLock() {
		return answer[V]{err: errors.New("stopping"), began: time.Now()}
	}
	defer c.loads.running.RUnlock()
	ctx, cancel := context.WithTimeout(access.WithCaller(c.loads.ctx, caller), loadTimeout)
	defer cancel()
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
	case <-ctx.Done():
		return answer[V]{err: ctx.Err(), began: time.Now()}
	}
	// A fault in a page must not stop the metering.
	defer func() {
		if cause := recover(); cause != nil {
			a.err = fmt.Errorf("the page met a fault in meterd: %v", cause)
		}
	}()
	a.began = time.Now()
	a.value, a.err = load(ctx)
	if a.err == nil {
		a.until = a.began.Add(keptFor * time.Since(a.began))
	}
	return a
}

// spare lets a page go on without one of its parts, and says why the part is missing.
func (v *visit) spare(part string, err error) {
	if err != nil && !errors.Is(err, errPending) {
		v.Problems = append(v.Problems, part+" cannot be read: "+err.Error())
	}
}
