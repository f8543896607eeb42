package central

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"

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
	embedded *natsd.Server
	gate     *natsd.Gate
	// addr is where the embedded server listens.
	addr string
}

func (s *Central) connect(credentials *access.Registry) (*connection, error) {
	conn, url := &connection{}, s.config.NATS.URL
	options, err := s.config.NATSOptions("central")
	if url == "" {
		if url, err = s.embed(conn, credentials); err == nil {
			options = []nats.Option{nats.InProcessServer(conn.embedded), nats.UserInfo(natsd.Owner, conn.gate.Password)}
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

func (s *Central) embed(conn *connection, credentials *access.Registry) (addr string, _ error) {
	c := s.config
	secure, err := c.NATS.ServerTLS()
	conn.gate = natsd.NewGate(credentials, access.Gateway, secure, s.scope, s.logger)
	// Its first gateway can then be added by a join file, with no start on loopback.
	conn.gate.Closed = c.NATS.PublicURL != "" && c.Exposes(c.NATS.Listen)
	const remedy = "set nats.public_url or nats.ca, or first run meterd gateway add on loopback"
	if err := cmp.Or(err, c.CheckExposure("nats.listen", c.NATS.Listen, conn.gate.Authenticates(), remedy)); err != nil {
		return "", err
	}
	host, port, err := natsd.Reserve(c.NATS.Listen, "nats-listen, or use that server with --nats-url")
	if err != nil {
		return "", err
	}
	options := &server.Options{Host: host, Port: port, CustomClientAuthentication: conn.gate, TLSConfig: secure, TLSTimeout: 30, AuthTimeout: 30}
	if conn.embedded, err = natsd.Start(options, filepath.Join(c.DataDir, "nats"), s.logger, nil); err != nil {
		return "", fmt.Errorf("start the embedded NATS server: %w", err)
	}
	conn.addr = net.JoinHostPort(host, strconv.Itoa(port))
	s.logger.Info("NATS started", "address", conn.addr)
	return conn.addr, nil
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
		c.embedded.Stop()
	}
}

func (s *Central) accessService(c *connection, registry *access.Registry, tokens *access.Tokens) *access.Service {
	service := &access.Service{
		Tokens: tokens, Members: access.Gateway,
		CheckMember: func(string) error {
			return errors.New("this central uses an outside NATS server, which has credentials of its own")
		},
		Invite: func() (config.Invitation, error) { return s.config.Invitation(c.addr, c.gate.TLS) },
		Changed: func(_ context.Context, kind access.Kind, names []string) {
			if kind == access.Device {
				s.devices.update(registry)
			}
			if kind == access.Gateway && c.embedded != nil {
				natsd.Evict(c.embedded.Server, names)
			}
		},
	}
	if c.embedded != nil {
		service.CheckMember, service.Certified = config.CheckName, c.gate.Certifies()
	}
	return service
}
