package settling

import (
	"math"
	"unique"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/roaming"
)

const (
	// maxKnown is the bytes of about a million devices, each of which takes deviceSize beside its id.
	maxKnown   = 96 << 20
	deviceSize = 72
)

// known is what sifting remembers of the devices that it has met. Forgetting one is always safe. The zero value knows none.
type known struct {
	devices map[string]*knownDevice
	size    int
}

type knownDevice struct {
	// latest is the last start among its entries, so an entry that starts later is alone in its window.
	latest int64
	// trail is the stored one. Most devices of a gateway share theirs.
	trail unique.Handle[roaming.Trail]
}

// trim forgets all devices once there are too many, and so those that are gone.
func (k *known) trim() {
	if k.devices == nil || k.size > maxKnown {
		*k = known{devices: map[string]*knownDevice{}}
	}
}

func (k *known) add(id string, trail roaming.Trail) *knownDevice {
	k.devices[id] = &knownDevice{latest: math.MinInt64, trail: unique.Make(trail)}
	k.size += deviceSize + len(id)
	return k.devices[id]
}

// noteEntries takes the spans of entries that may not have been sifted.
func (k *known) noteEntries(spans []books.Span) {
	for _, span := range spans {
		if device := k.devices[span.Device]; device != nil {
			device.latest = max(device.latest, span.To-1)
		}
	}
}

func (k *known) noteTrail(id string, trail roaming.Trail) {
	if device := k.devices[id]; device != nil {
		device.trail = unique.Make(trail)
	}
}
