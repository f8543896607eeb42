package central

import (
	"sync/atomic"

	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/wait"
)

// deviceCredentials are those that central has issued, as its gateways get them.
type deviceCredentials struct {
	// changed gets a signal after each update.
	changed chan struct{}
	// newest is nil before the first credential.
	newest atomic.Pointer[offer]
}

// update offers nothing before the first credential, so that a central that lost its data takes none away.
func (d *deviceCredentials) update(registry *access.Registry) {
	if !registry.Any(access.Device) {
		return
	}
	encoded := registry.EncodeDevices()
	d.newest.Store(&offer{string(exchange.IdentifyPiece(encoded)), func() []byte { return encoded }})
	wait.Wake(d.changed)
}

// lackedBy reports that a gateway has yet to take the newest.
func (d *deviceCredentials) lackedBy(m *fleet.Member) bool {
	newest := d.newest.Load()
	return newest != nil && newest.name != m.DevicesHash
}
