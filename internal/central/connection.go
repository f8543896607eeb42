package central

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/natsd"
)

// connection is central's to NATS, with the embedded server if there is one.
type connection struct {
	*exchange.Conn
	embedded *embedded
}

func (s *Central) connect(credentials *access.Registry) (*connection, error) {
	conn, url := &connection{}, s.config.NATS.URL
	options, err := s.config.NATSOptions("central")
	if url == "" {
		if conn.embedded, err = s.embed(credentials); err == nil {
			url = conn.embedded.addr()
			options = []nats.Option{nats.InProcessServer(conn.embedded), nats.UserInfo(natsd.Owner, conn.embedded.gate.Password)}
		}
	}
	if err != nil {
		return nil, err
	}
	options = append(options, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { s.logger.Warn("NATS", "cause", err) }))
	if conn.Conn, err = exchange.Connect(url, "meterd-central", options...); err != nil {
		conn.close()
		return nil, fmt.Errorf("%w: nats.url: %w", config.ErrInvalid, err)
	}
	return conn, nil
}

func (s *Central) embed(credentials *access.Registry) (*embedded, error) {
	c := s.config
	secure, err := c.NATS.ServerTLS()
	gate := natsd.NewGate(credentials, access.Gateway, secure, s.scope, s.logger)
	// Its first gateway can then be added by a join file, with no start on loopback.
	gate.Closed = c.NATS.PublicURL != "" && c.Exposes(c.NATS.Listen)
	const remedy = "set nats.public_url or nats.ca, or first run meterd gateway add on loopback"
	if err := cmp.Or(err, c.CheckExposure("nats.listen", c.NATS.Listen, gate.Authenticates(), remedy)); err != nil {
		return nil, err
	}
	host, port, err := natsd.Reserve(c.NATS.Listen, "nats-listen, or use that server with --nats-url")
	if err != nil {
		return nil, err
	}
	e := &embedded{host: host, port: port, dir: natsDir(c), gate: gate, logger: s.logger}
	return e, e.adjust(s.disk.Check())
}

// scope confines a gateway to its own log, snapshots and answers.
func (s *Central) scope(gateway string) (*server.Permissions, error) {
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{s.subjects.Log(gateway), s.subjects.Fetch(gateway)}},
		Subscribe: &server.SubjectPermission{Allow: []string{s.subjects.Receipts(gateway), s.subjects.Inbox(gateway) + ".>"}},
	}, config.CheckName(gateway)
}

func (c *connection) close() {
	if c.Close(); c.embedded != nil {
		c.embedded.stop()
	}
}

var errOutsideNATS = errors.New("this central uses an outside NATS server, which has credentials of its own")

func (s *Central) accessService(c *connection, registry *access.Registry, tokens *access.Tokens) *access.Service {
	service := &access.Service{
		Tokens: tokens, Members: access.Gateway,
		CheckCustomer: func(id string) error { return checkCustomer(s.settler.Current(), id) },
		CheckMember:   func(string) error { return errOutsideNATS },
		Invite:        func() (config.Invitation, error) { return config.Invitation{}, errOutsideNATS },
		Changed: func(_ context.Context, kind access.Kind, names []string) {
			if kind == access.Device {
				s.devices.update(registry)
			}
			if kind == access.Gateway && c.embedded != nil {
				c.embedded.evict(names)
			}
		},
	}
	if c.embedded != nil {
		service.CheckMember, service.Certified = config.CheckName, c.embedded.gate.Certifies()
		service.Invite = func() (config.Invitation, error) { return s.config.Invitation(c.embedded.addr(), c.embedded.gate.TLS) }
	}
	return service
}
