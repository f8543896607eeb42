package protocol

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/require"
)

// holdsNothing checks that connections which have ended have left nothing behind.
func (w *world) holdsNothing() {
	w.Helper()
	s := w.server
	require.Zero(w, s.held+s.journal.bytes+s.journal.parked)
	require.Zero(w, len(s.conns)+len(s.clients)+len(s.subscribers.byFilter))
}

// A crowd shares a few client ids, and does anything in any order while the disk lags.
func TestACrowdIsNeverAnsweredEarlyAndLeavesNothingBehind(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rule(t, func(w *world) {
				random := rand.New(rand.NewPCG(seed, 0))
				w.holdSyncs, w.holdStores = true, true
				for step := 1; step <= 300; step++ {
					w.actAtRandom(random, step)
					w.drain()
					w.answersOnlyWhatIsOnDisk()
				}
				w.server.Shut()
				w.release()
				w.holdsNothing()
				for _, session := range w.server.sessions.away.Values() {
					require.Equal(w, fmt.Sprint(session.Session), fmt.Sprint(w.stored[session.Key]))
				}
				require.Len(w, w.stored, w.server.sessions.away.Len())
			}, func(c *Config) { c.Inflight, c.QueueSize = 2, 16 })
		})
	}
}

func (w *world) actAtRandom(random *rand.Rand, step int) {
	choice := random.IntN(20)
	if choice < 3 || len(w.clients) == 0 {
		w.dial(login{
			version: mqtt31 + byte(random.IntN(3)), id: fmt.Sprint(random.IntN(3)), name: []string{"", "", "d"}[random.IntN(3)],
			resume: random.IntN(3) > 0, properties: expiry(random.IntN(3) * 30), keepAlive: random.IntN(2) * 20,
			will: "will", willProperties: property(v5.PropWillDelayInterval, four(random.IntN(2)*10)),
		})
		return
	}
	switch c := w.clients[max(0, len(w.clients)-1-random.IntN(5))]; choice {
	case 3, 4, 5:
		w.finish(&w.syncs)
	case 6, 7, 8, 9:
		w.finish(&w.stores)
	case 10:
		c.write(c.subscribe(byte(random.IntN(2)), "#"))
	case 11:
		c.write(c.unsubscribe("#"))
	case 12:
		c.write([][]byte{goodbye, packet(0), packet(0xe0, []byte{0}, sized(expiry(0)))}[random.IntN(3)])
	case 13:
		c.hungUp = true
	case 14:
		time.Sleep(time.Duration(random.IntN(20)) * time.Second)
	case 15:
		if random.IntN(4) == 0 {
			w.server.Evict([]string{"d"})
		}
	default:
		c.write(c.beat(step))
	}
}

func (w *world) answersOnlyWhatIsOnDisk() {
	for _, c := range w.clients {
		for _, answer := range c.answers() {
			if id, is := strings.CutPrefix(answer, "PUBACK "); is {
				require.Contains(w, w.payloads()[:w.onDisk], id)
			}
		}
	}
}
