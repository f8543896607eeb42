// Package natsd runs nats-server inside the process, as central's NATS server.
package natsd

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/serve"
)

// Reserve checks that an address is free, which nats-server would only log, and resolves port 0.
func Reserve(addr, flag string) (host string, port int, _ error) {
	listener, err := serve.Listen(addr, flag)
	if err != nil {
		return "", 0, err
	}
	host, _, _ = net.SplitHostPort(addr)
	if bound, ok := listener.Addr().(*net.TCPAddr); ok {
		port = bound.Port
	}
	if host == "" {
		host = "0.0.0.0"
	}
	return host, port, listener.Close()
}

// Server is a running server.
type Server struct {
	*server.Server
	log *relay
}

// Start runs a server with JetStream in dir, and returns once it takes connections.
func Start(options *server.Options, dir string, logger *slog.Logger) (*Server, error) {
	options.ServerName, options.JetStream, options.StoreDir, options.NoSigs = "meterd", true, dir, true
	options.SyncInterval = time.Second // The default is two minutes.
	inner, err := server.NewServer(options)
	if err != nil {
		return nil, err
	}
	log := &relay{logger: logger, kinds: map[string]*rate.Sometimes{}}
	s := &Server{inner, log}
	s.SetLogger(log, false, false)
	s.Start()
	// Start has recovered the streams, and only the listeners are still to come.
	if log.fatal.Load() == nil && s.ReadyForConnections(10*time.Second) {
		return s, nil
	}
	s.Stop()
	if cause := log.fatal.Load(); cause != nil {
		return nil, errors.New(*cause)
	}
	return nil, errors.New("the embedded server did not start in time")
}

// Stop shuts a server down and waits for it.
func (s *Server) Stop() {
	s.Shutdown()
	s.WaitForShutdown()
}

// RanOutOfSpace reports whether a write has failed on a full disk. The server says so only in its log.
func (s *Server) RanOutOfSpace() bool { return s.log.outOfSpace.Load() }
