package gateway

import (
	"context"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/gateway/shelf"
	"github.com/meterd/meterd/internal/serve/access"
)

func prepareDevices(delivery *shelf.Delivery) error {
	_, err := access.DecodeDevices(delivery.Content)
	return err
}

// adoptDevices lets the listener admit devices by central's credentials.
func (g *gateway) adoptDevices(_ context.Context, name string) error {
	if g.listener == nil {
		return nil
	}
	encoded, err := g.shelf(exchange.Devices).Read(name)
	if err != nil {
		return err
	}
	devices, err := access.DecodeDevices(encoded)
	if err != nil {
		return err
	}
	ended := g.credentials.SetCentrals(devices)
	if !g.authenticates() {
		g.logger.Warn("central's device credentials have no effect here, since the listener is open to all who reach it", "address", g.mqttAddress())
		return nil
	}
	g.logger.Info("central's device credentials are in force", "devices", len(devices))
	if len(ended) > 0 {
		g.listener.Evict(ended)
	}
	return nil
}

// reliesOnCentralsDevices reports that the listener may be open beyond loopback with no credentials of the gateway's own.
// It then admits only central's devices. Without them it could not have started, so they close no listener that was open.
func (g *gateway) reliesOnCentralsDevices() (bool, error) {
	if !g.config.Exposes(g.config.MQTT.Listen) {
		return false, nil
	}
	newest, err := g.shelf(exchange.Devices).Newest()
	return g.config.Join != "" || newest != "", err
}
