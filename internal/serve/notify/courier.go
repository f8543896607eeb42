package notify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/wait"
)

const (
	// perSecond bounds each channel. Its progress is stored as often, so a crash repeats at most that many.
	perSecond    = 50
	longestPause = time.Minute
	// patience is how often an alert fails before a later one may pass it.
	patience = 3
)

// holdError is a failure after which the receiver wants no call at all for a while.
type holdError struct {
	error
	wait time.Duration
}

// lane spaces the attempts at some of a channel's alerts. Its pauses do not depend on how many wait.
type lane struct {
	pauses *backoff.ExponentialBackOff
	// failures counts those since the last success, and cause is the latest.
	failures int
	cause    error
	due      time.Time
}

func newLane() lane {
	pauses := backoff.NewExponentialBackOff()
	pauses.MaxInterval = longestPause
	return lane{pauses: pauses}
}

// record takes an attempt's result, which may be some deliveries and then a failure.
func (l *lane) record(delivered bool, err error) {
	if delivered {
		*l = newLane()
	}
	if err != nil {
		l.failures, l.cause, l.due = l.failures+1, err, time.Now().Add(l.pauses.NextBackOff())
	}
}

// courier delivers on one channel. A failure does not say whether the receiver is down or refuses that one alert.
// So when the next alert keeps failing, each retry is followed by one later alert. If that is delivered, those
// before it are passed, and are retried in a lane of their own, where they hold up nothing.
type courier struct {
	Channel
	list    *alertlist.List
	timeout time.Duration
	logger  *slog.Logger
	failure atomic.Pointer[string]

	pace         *rate.Limiter
	next, passed lane
	// failed holds the alerts that pick leaves out until the others have had a turn.
	failed    map[uint64]bool
	heldUntil time.Time
	gone      bool
}

func newCourier(channel Channel, list *alertlist.List, timeout time.Duration, logger *slog.Logger) *courier {
	return &courier{
		Channel: channel, list: list, timeout: timeout, logger: logger,
		pace: rate.NewLimiter(perSecond, 1), next: newLane(), passed: newLane(), failed: map[uint64]bool{},
	}
}

func (c *courier) run(ctx context.Context) {
	defer c.rest()
	for ctx.Err() == nil && !c.gone {
		last, grown := c.list.Last()
		progress := c.list.Progress(c.name)
		var nextDue, passedDue <-chan time.Time
		if progress.Furthest < last {
			nextDue, grown = time.After(time.Until(c.next.due)), nil
		}
		if len(progress.Passed) > 0 {
			passedDue = time.After(time.Until(c.passed.due))
		}
		if nextDue == nil && (passedDue == nil || c.passed.failures > 0) {
			c.rest()
		}
		select {
		case <-nextDue:
			c.deliverNext(ctx, progress.Furthest+1)
		case <-passedDue:
			c.passed.record(c.deliver(ctx, c.pick(progress.Passed, c.passed.failures)))
		case <-grown:
		case <-ctx.Done():
		}
		if ctx.Err() == nil {
			c.report()
		}
	}
}

func (c *courier) deliverNext(ctx context.Context, first uint64) {
	last, _ := c.list.Last()
	delivered, err := c.deliver(ctx, numbers(first, min(last, first+perSecond-1)))
	if turn := c.next.failures + 1 - patience; !delivered && turn >= 0 && first < last && !c.gone {
		var laterErr error
		if delivered, laterErr = c.deliver(ctx, c.pick(numbers(first+1, last), turn)[:1]); delivered {
			c.passed = newLane()
			c.passed.cause, err = err, laterErr
		}
	}
	c.next.record(delivered, err)
}

func numbers(first, last uint64) (all []uint64) {
	for number := first; number <= last; number++ {
		all = append(all, number)
	}
	return all
}

// pick chooses a run of alerts among some that wait. Refused alerts tend to come together,
// so it starts in turn at the oldest, at the newest, and anywhere.
func (c *courier) pick(waiting []uint64, turn int) []uint64 {
	untried := slices.DeleteFunc(slices.Clone(waiting), func(number uint64) bool { return c.failed[number] })
	if len(untried) == 0 {
		for _, number := range waiting {
			delete(c.failed, number)
		}
		untried = waiting
	}
	start := [...]int{0, len(untried) - 1, rand.IntN(len(untried))}[turn%3]
	return untried[start:min(start+perSecond, len(untried))]
}

// deliver stops at the first failure, and reports whether any delivery before that was stored.
func (c *courier) deliver(ctx context.Context, numbers []uint64) (delivered bool, err error) {
	count := 0
	for _, number := range numbers {
		if err = c.deliverOne(ctx, number); err != nil {
			c.failed[number] = true
			c.rest()
			break
		}
		delete(c.failed, number)
		count++
	}
	if count == 0 {
		return false, err
	}
	notStored := c.list.SetDelivered(c.name, numbers[:count])
	return notStored == nil, cmp.Or(notStored, err)
}

func (c *courier) deliverOne(ctx context.Context, number uint64) error {
	a, err := c.list.Get(number)
	if err != nil {
		return fmt.Errorf("read alert %d: %w", number, err)
	}
	body, err := json.Marshal(a)
	if err != nil {
		return err
	}
	wait.Sleep(ctx, time.Until(c.heldUntil))
	if err := c.pace.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	if err = c.send(ctx, a.ID, body); err == nil {
		return nil
	}
	c.gone = errors.Is(err, errGone)
	if held, ok := errors.AsType[holdError](err); ok {
		c.heldUntil = time.Now().Add(held.wait)
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("it took longer than alerts.timeout (%v)", c.timeout)
	}
	return fmt.Errorf("%w (alert %s)", err, a.ID)
}

func (c *courier) rest() {
	if c.release != nil {
		c.release()
	}
}

// report shows why alerts wait, if any has failed.
func (c *courier) report() {
	err := cmp.Or(c.next.cause, c.passed.cause)
	if c.gone {
		err = errGone
	} else if err == nil {
		c.failure.Store(nil)
		return
	}
	if cause := strings.ToValidUTF8(err.Error(), "\uFFFD"); c.failure.Swap(&cause) == nil || c.gone {
		c.logger.Warn("cannot deliver alerts", "to", "alerts."+c.name, "cause", cause)
	}
}

func (c *courier) waiting() uint64 {
	progress := c.list.Progress(c.name)
	last, _ := c.list.Last()
	return last - min(last, progress.Furthest) + uint64(len(progress.Passed))
}
