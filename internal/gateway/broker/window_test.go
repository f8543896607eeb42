package broker

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

func TestTheWindowFollowsTheSizeOfMessages(t *testing.T) {
	const ordinary, large = 150, 64 << 10
	w := newWindow(1000)
	deliver := func(messages, bytes int) (flushes int) {
		for range messages {
			if w.count(bytes) {
				flushes++
			}
		}
		return flushes
	}
	require.Zero(t, deliver(1, 512<<10)+deliver(4999, ordinary))
	require.Equal(t, 1000, w.current(), "one large message among ordinary ones changes nothing")

	require.Equal(t, 10, deliver(160, large), "each full window asks for a sync")
	require.Equal(t, windowBytes/large, w.current())
	deliver(3, 2*windowBytes)
	require.Equal(t, 1, w.current())

	deliver(1+4+16+64+256, ordinary)
	require.Equal(t, 1000, w.current())

	w.expect(jetstream.StreamState{Msgs: 1000, Bytes: 1000 * large})
	require.Equal(t, windowBytes/large, w.current(), "a stored backlog narrows it before any delivery")
}
