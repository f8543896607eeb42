package demo

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/gateway"
	"github.com/meterd/meterd/internal/tools/client"
)

// Window is short, so that bills come within seconds.
const Window = 2 * time.Second

// WithGateway runs use beside a throwaway gateway, which has free ports and a directory of its own.
func WithGateway(ctx context.Context, use func(ctx context.Context, grpcAddr, brokerURL string) error) (err error) {
	const anyPort = "127.0.0.1:0"
	c := config.Default(config.Gateway)
	c.GRPCListen, c.HTTPListen, c.MQTT.Listen, c.Billing.Window = anyPort, anyPort, anyPort, Window
	if c.DataDir, err = os.MkdirTemp("", "meterd-simulate-"); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(c.DataDir)) }()

	running, stop := context.WithCancel(ctx)
	defer stop()
	ready, ended := make(chan [2]string, 1), make(chan error, 1)
	go func() {
		defer stop()
		ended <- gateway.Run(running, c, gateway.Options{
			Logger: slog.New(slog.DiscardHandler),
			Ready:  func(grpcAddr, brokerURL string) { ready <- [2]string{grpcAddr, brokerURL} },
		})
	}()
	select {
	case addrs := <-ready:
		err = use(running, addrs[0], addrs[1])
	case <-running.Done():
		err = ctx.Err()
	}
	stop()
	return cmp.Or(<-ended, err)
}

const oneCustomer = `time_zone = "UTC"

[[tariff]]
name = "standard"
currency = "CNY"
tiers = [{ above = "100MB", price_per_mb = "0.01" }]

[[customer]]
id = "simulated"
devices = [{ match = "*" }]
`

// WithFleet runs use beside a throwaway central and its gateways. One customer owns every device.
func WithFleet(ctx context.Context, gateways int, use func(ctx context.Context, centralAddr string, brokerURLs []string) error) (err error) {
	s := &stage{}
	if s.dir, err = os.MkdirTemp("", "meterd-simulate-"); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, s.clear()) }()
	central, err := s.add(ctx, "central", "--nats-listen", "central")
	if err != nil {
		return err
	}
	var brokers []string
	for range gateways {
		added, err := s.addGateway(ctx, central)
		if err != nil {
			return err
		}
		brokers = append(brokers, added.brokerOrNATS)
	}
	server, err := client.Dial(central.grpc)
	if err != nil {
		return err
	}
	if err := cmp.Or(applyCatalog(ctx, server, []byte(oneCustomer), gateways), server.Close()); err != nil {
		return err
	}
	return use(ctx, central.grpc, brokers)
}
