package protocol

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// tick is how long a sync takes, and how long a client takes to react.
const tick = 2 * time.Millisecond

// run keeps to the rests between rounds, lets the clients act at each tick, and returns the number of syncs.
func (w *world) run(d time.Duration, act func(elapsed time.Duration)) (syncs int) {
	w.holdSyncs = true
	before := w.server.Stats().Syncs
	for elapsed := time.Duration(0); elapsed < d; elapsed += tick {
		time.Sleep(tick)
		act(elapsed)
		w.finish(&w.syncs)
		if w.catchUp(); !time.Now().Before(w.restUntil) {
			w.round()
		}
		w.taken = nil
	}
	return int(w.server.Stats().Syncs - before)
}

func roundsIn(d time.Duration) int { return int(d/testRest) + 1 }

// sender is a client that counts its messages.
type sender struct {
	*client
	qos            byte
	sent, finished int
}

func (w *world) sender(qos byte) *sender {
	return &sender{client: w.join(login{version: mqtt311}), qos: qos}
}

func (s *sender) sendOne() {
	s.write(s.publish(s.qos, s.sent%65535+1, "hb", "x"))
	s.sent++
}

func (s *sender) react() {
	for _, answer := range s.answers() {
		if strings.HasPrefix(answer, "PUBREC") {
			var id int
			_, err := fmt.Sscanf(answer, "PUBREC %d", &id)
			require.NoError(s.w, err)
			s.write(pubrel(id))
		} else {
			s.finished++
		}
	}
}

// steadily sends at a pace, whatever the answers do.
func (s *sender) steadily(every time.Duration) func(time.Duration) {
	return func(elapsed time.Duration) {
		if s.react(); elapsed%every == 0 {
			s.sendOne()
		}
	}
}

// waiting drains a backlog with so many messages in flight.
func (s *sender) waiting(window int) func(time.Duration) {
	return func(time.Duration) {
		for s.react(); s.sent-s.finished < window; {
			s.sendOne()
		}
	}
}

func TestASteadyFleetSharesOneSyncARound(t *testing.T) {
	for qos := range byte(3) {
		rule(t, func(w *world) {
			const period, d = time.Second, 5 * time.Second
			var fleet []*sender
			for range period / tick {
				fleet = append(fleet, w.sender(qos))
			}
			syncs := w.run(d, func(elapsed time.Duration) {
				for _, s := range fleet {
					s.react()
				}
				fleet[elapsed%period/tick].sendOne()
			})
			require.LessOrEqual(t, syncs, roundsIn(d), "QoS %d", qos)
			require.GreaterOrEqual(t, syncs, roundsIn(d)-2, "QoS %d", qos)
		})
	}
}

func TestASteadyRelaySharesOneSyncARound(t *testing.T) {
	for qos := range byte(3) {
		for _, every := range []time.Duration{tick, 10 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond} {
			rule(t, func(w *world) {
				const d = 12 * time.Second
				require.LessOrEqual(t, w.run(d, w.sender(qos).steadily(every)), roundsIn(d), "QoS %d, every %v", qos, every)
			})
		}
	}
}

func TestAClientThatWaitsGetsPromptSyncs(t *testing.T) {
	for _, qos := range []byte{1, 2} {
		for _, window := range []int{1, 20, 1000} {
			rule(t, func(w *world) {
				s := w.sender(qos)
				w.run(3*testRest, s.waiting(window))
				const d = testRest
				before := s.finished
				w.run(d, s.waiting(window))
				// A window takes a tick for the sync, and one for each packet that the client sends.
				windows := int(d/tick) / int(1+qos)
				require.GreaterOrEqual(t, s.finished-before, (windows-1)*window, "QoS %d, window %d", qos, window)
			})
		}
	}
}

func TestDoubtCostsAWaitingClientLittle(t *testing.T) {
	rule(t, func(w *world) {
		const d = 3 * doubtEvery * testRest
		s := w.sender(1)
		w.run(d, s.waiting(1))
		require.Greater(t, s.finished, int(d/tick)/2*9/10)
	})
}

func TestARelayThatHasDrainedItsBacklogGoesBackToRounds(t *testing.T) {
	rule(t, func(w *world) {
		const d = doubtEvery * testRest
		s := w.sender(1)
		w.run(time.Second, s.waiting(1))
		w.run(d, s.steadily(10*time.Millisecond))
		require.LessOrEqual(t, w.run(d, s.steadily(10*time.Millisecond)), roundsIn(d))
	})
}

func TestWithoutARestEverySyncIsPrompt(t *testing.T) {
	rule(t, func(w *world) {
		c := w.join(login{version: mqtt311})
		w.pass(time.Minute)
		c.write(c.beat(1))
		w.catchUp()
		c.gets("PUBACK 1")
	}, func(c *Config) { c.Rest = 0 })
}
