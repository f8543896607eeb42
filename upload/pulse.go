package upload

import (
	"context"
	"fmt"
	"time"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/wait"
)

// lostAfter is how long NATS may go without answering a pulse before the link counts as lost.
const lostAfter = exchange.PulseEvery + 5*time.Second

var linkLost = fmt.Sprintf("NATS has not answered for over %v; the link is down, drops packets or is very slow", lostAfter)

// pulse tries the link until ctx ends. Without it, a link that drops packets looks sound until there is something to send.
// A lost link stays connected, because on a slow one a pulse may only be waiting behind a batch.
func (u *Uploader) pulse(ctx context.Context, link exchange.Link) {
	// The alarm has a goroutine of its own, since a pulse can block for as long as the link does.
	alarm := time.AfterFunc(lostAfter, func() { u.update(func(s *Status) { s.lost = true }) })
	defer alarm.Stop()
	for pause := time.Duration(0); wait.Sleep(ctx, pause); {
		pause = pollEvery
		if link.Pulse(ctx, u.config.Progress.Instance) == nil {
			alarm.Reset(lostAfter)
			u.update(func(s *Status) { s.lost = false })
			pause = exchange.PulseEvery
		}
	}
}

// shown puts a lost link first, unless a failure to connect has told more about it.
func (s Status) shown() Status {
	if s.lost && (s.Connected || s.Problem == "") {
		s.Connected, s.Problem = false, linkLost
	}
	return s
}
