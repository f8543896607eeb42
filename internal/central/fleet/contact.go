package fleet

import (
	"time"

	"github.com/meterd/meterd/internal/exchange"
)

// outOfContactAfter allows for two lost pulses, and a third that is late.
const outOfContactAfter = 3*exchange.PulseEvery + 3*time.Second

// Pulse notes that a gateway is in reach. It passes over a double, and a gateway that has been replaced.
func (f *Roster) Pulse(gateway, instance string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[gateway]; m != nil && m.Epoch() > 0 && m.Instance() == instance {
		f.pulses[gateway] = time.Now()
	}
}

// LastHeard is when a gateway's latest message or pulse came.
func (f *Roster) LastHeard(m *Member) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	if pulse := f.pulses[m.ID]; pulse.After(m.LastContact) {
		return pulse
	}
	return m.LastContact
}

// OutOfContact reports that a gateway's pulses have stopped. That shows long before it is behind, and no bill depends on it.
func (f *Roster) OutOfContact(m *Member) bool {
	return m.Awaited() && m.SendsPulses && time.Since(f.LastHeard(m)) > outOfContactAfter
}
