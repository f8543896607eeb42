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

// adoptDevices lets the embedded broker admit devices by central's credentials.
func (g *gateway) adoptDevices(_ context.Context, name string) error {
	if g.broker == nil {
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
	if !g.broker.Authenticates() {
		g.logger.Warn("central's device credentials have no effect here, since the embedded broker is open to all who reach it", "address", g.brokerAddress)
		return nil
	}
	g.logger.Info("central's device credentials are in force", "devices", len(devices))
	if len(ended) > 0 {
		g.broker.Evict(ended)
	}
	return nil
}

// reliesOnCentralsDevices reports that the broker may listen beyond loopback with no credentials of the gateway's own.
// It then admits only central's devices. Without them it could not have started, so they close no broker that was open.
func (g *gateway) reliesOnCentralsDevices() (bool, error) {
	if !g.config.Exposes(g.config.MQTT.Listen) {
		return false, nil
	}
	newest, err := g.shelf(exchange.Devices).Newest()
	return g.config.Join != "" || newest != "", err
}
