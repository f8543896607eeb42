package upload

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
)

// laggingLink answers each pulse after a delay.
type laggingLink struct {
	exchange.Link
	delay atomic.Int64
}

func (l *laggingLink) Pulse(ctx context.Context, _ string) error {
	select {
	case <-time.After(time.Duration(l.delay.Load())):
	case <-ctx.Done():
	}
	return ctx.Err()
}

func TestAnIdleLinkThatStopsAnsweringIsAProblemUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, link := New(Config{Logger: slog.New(slog.DiscardHandler)}, nil), &laggingLink{}
		u.status.Connected = true
		link.delay.Store(int64(4 * time.Second))
		go u.pulse(t.Context(), link)
		for range 60 { // The last of these ends just after an answer.
			time.Sleep(time.Second - time.Millisecond)
			require.Empty(t, u.Status().Problem, "a slow link is not a lost one")
		}
		link.delay.Store(int64(10 * time.Second))
		time.Sleep(12 * time.Second)
		require.Equal(t, linkLost, u.Status().Problem, "a page that refreshes must show it within 15 s")
		require.False(t, u.Status().Connected)
		time.Sleep(5 * time.Second)
		require.Equal(t, Status{Connected: true}, u.Status())
	})
}
