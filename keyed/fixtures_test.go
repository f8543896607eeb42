package keyed_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errInjected = errors.New("injected failure")
	quiet       = slog.New(slog.DiscardHandler)
)

type callback = *keyed.Context[string]

func at(millis int64) time.Time { return time.UnixMilli(millis).UTC() }

// spilling holds one key in memory, so any second key sends both to disk.
func spilling(t *testing.T) keyed.Options {
	return keyed.Options{Backend: state.Backend{Dir: t.TempDir(), CachedKeys: 1}}
}

func onBothBackends(t *testing.T, test func(*testing.T, keyed.Options)) {
	t.Run("memory", func(t *testing.T) { test(t, keyed.Options{Backend: state.Memory()}) })
	t.Run("memory, packed", func(t *testing.T) { test(t, keyed.Options{Backend: state.Backend{CachedKeys: 1}}) })
	t.Run("badger", func(t *testing.T) { test(t, spilling(t)) })
}

// hooks is a process function made of whichever parts a test needs.
type hooks[In any] struct {
	declare      func(*state.Registry)
	process      func(callback, In) error
	timer        func(callback, time.Time) // by default it emits "key@millis"
	open, finish func(callback) error
	close        func() error
}

func (f hooks[In]) build(r *state.Registry) hooks[In] {
	if f.declare != nil {
		f.declare(r)
	}
	return f
}

func (f hooks[In]) Process(c callback, record In) error { return f.process(c, record) }
func (f hooks[In]) Open(c callback) error               { return callIfSet(f.open, c) }
func (f hooks[In]) Finish(c callback) error             { return callIfSet(f.finish, c) }

func (f hooks[In]) OnTimer(c callback, due time.Time) error {
	if f.timer != nil {
		f.timer(c, due)
	} else {
		c.Emit(fmt.Sprintf("%s@%d", c.Key(), due.UnixMilli()))
	}
	return nil
}

func (f hooks[In]) Close() error {
	if f.close == nil {
		return nil
	}
	return f.close()
}

func callIfSet(hook func(callback) error, c callback) error {
	if hook == nil {
		return nil
	}
	return hook(c)
}

// step is a record that says what to do with it.
type step struct {
	key string
	do  func(callback)
}

// scripted is an operator that runs steps.
func scripted(uid string, f hooks[step], next keyed.Chain[string]) keyed.Chain[step] {
	f.process = func(c callback, s step) error {
		s.do(c)
		return nil
	}
	return keyed.Process(uid, func(s step) string { return s.key }, f.build, next)
}

// byText is an operator whose records are their own keys. By default it passes them on.
func byText(uid string, f hooks[string], next keyed.Chain[string]) keyed.Chain[string] {
	if f.process == nil {
		f.process = func(c callback, record string) error {
			c.Emit(record)
			return nil
		}
	}
	return keyed.Process(uid, func(record string) string { return record }, f.build, next)
}

type harness struct {
	*keyedtest.Harness[step, string]
}

func newHarness(t *testing.T, options keyed.Options, f hooks[step]) harness {
	return harness{keyedtest.New(t, options, func(sink keyed.Chain[string]) keyed.Chain[step] { return scripted("op", f, sink) })}
}

func (h harness) on(key string, do func(callback)) { h.Process(step{key, do}) }

// onEach takes three keys in turn, which is enough to spill them.
func (h harness) onEach(do func(callback)) { h.Process(step{"a", do}, step{"b", do}, step{"c", do}) }

// ledger is the outside world: it sees committed output, and each record once.
type ledger struct {
	mu      sync.Mutex
	records []string
	refuse  error
}

func (l *ledger) sink() keyed.Chain[string] {
	return keyed.Output("out", state.String(), func(first uint64, records []string) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.refuse != nil {
			return l.refuse
		}
		seen := len(l.records) - int(first)
		if seen < 0 || seen > len(records) || !slices.Equal(l.records[first:], records[:seen]) {
			return fmt.Errorf("output %q from number %d does not continue %q", records, first, l.records)
		}
		l.records = append(l.records, records[seen:]...)
		return nil
	})
}

func (l *ledger) seen() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}

// memoryStore is a keyed.Store without a disk, whose writes a test can hold up or fail.
type memoryStore struct {
	beforeAppend func() error
	beforeCommit func(context.Context) error

	mu       sync.Mutex
	batches  [][]byte
	position uint64
	latest   *state.Snapshot
}

func (s *memoryStore) Latest() (*state.Snapshot, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest, nil
}

func (s *memoryStore) Journal() iter.Seq2[[]byte, error] {
	s.mu.Lock()
	defer s.mu.Unlock()
	batches := s.batches[s.position:]
	return func(yield func([]byte, error) bool) {
		for _, batch := range batches {
			if !yield(batch, nil) {
				return
			}
		}
	}
}

func (s *memoryStore) Append(batch []byte) (uint64, error) {
	if s.beforeAppend != nil {
		if err := s.beforeAppend(); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(batch) > 0 {
		s.batches = append(s.batches, batch)
	}
	return uint64(len(s.batches)), nil
}

func (s *memoryStore) syncs() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.batches)
}

func (s *memoryStore) Commit(ctx context.Context, changes *state.Snapshot, position uint64) (int64, error) {
	if s.beforeCommit != nil {
		if err := s.beforeCommit(ctx); err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	layers := []rows.Records{changes.Records}
	if !changes.Full {
		layers = slices.Insert(layers, 0, s.latest.Records)
	}
	var records []rows.Record
	for record, err := range rows.Merge(layers, false) {
		if err != nil {
			return 0, err
		}
		records = append(records, rows.Record{Key: bytes.Clone(record.Key), Value: bytes.Clone(record.Value)})
	}
	s.latest, s.position = &state.Snapshot{Meta: changes.Meta, Full: true, Records: rows.Stream(records)}, position
	return 0, nil
}

func (s *memoryStore) save(changes *state.Snapshot) error {
	_, err := s.Commit(context.Background(), changes, 0)
	return err
}

// gate holds up its callers until it is opened.
type gate chan struct{}

func (g gate) pass() error {
	<-g
	return nil
}

func (g gate) passOrAbort(ctx context.Context) error {
	select {
	case <-g:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type config = keyed.Config[string]

// running is a task that the test's end stops.
type running struct {
	*keyed.Task[string]
	t      *testing.T
	cancel context.CancelFunc
	wait   func() error
}

func run(t *testing.T, chain keyed.Chain[string], c config) running {
	if c.Codec.Append == nil {
		c.Codec = state.String()
	}
	if c.Store == nil {
		c.Store = &memoryStore{}
	}
	c.Logger = quiet
	ctx, cancel := context.WithCancel(context.Background())
	task, result := keyed.NewTask(chain, c), make(chan error, 1)
	go func() { result <- task.Run(ctx) }()
	r := running{task, t, cancel, sync.OnceValue(func() error { return <-result })}
	t.Cleanup(func() { _ = r.stop() })
	return r
}

func (r running) stop() error {
	r.cancel()
	return r.wait()
}

func (r running) submit(records ...string) {
	r.t.Helper()
	for _, record := range records {
		require.NoError(r.t, r.Submit(r.t.Context(), nil, record))
	}
}

func (r running) checkpoint() {
	r.t.Helper()
	require.NoError(r.t, r.Checkpoint(r.t.Context()))
}

func (r running) triggers() (triggers []string) {
	for _, report := range r.Status().Checkpoints {
		triggers = append(triggers, report.Trigger)
	}
	return triggers
}

func start[In any](t *testing.T, chain keyed.Chain[In], options keyed.Options, from *state.Snapshot) *keyed.Pipeline[In] {
	t.Helper()
	p, err := keyed.Start(chain, options, from)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return p
}
