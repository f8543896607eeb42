package central

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meterd/meterd/internal/serve/natsd"
	"github.com/meterd/meterd/internal/storage/disk"
)

// embedded is central's own NATS server, which is stopped and started again as the disk demands.
type embedded struct {
	host, dir string
	port      int
	gate      *natsd.Gate
	logger    *slog.Logger

	// changing is held while the server stops or starts. level is the one that it was started for.
	changing sync.Mutex
	level    disk.Level
	// running holds nil while it is stopped.
	running atomic.Pointer[natsd.Server]
}

func (e *embedded) addr() string { return net.JoinHostPort(e.host, strconv.Itoa(e.port)) }

// InProcessConn connects to the server that runs now.
func (e *embedded) InProcessConn() (net.Conn, error) {
	if running := e.running.Load(); running != nil {
		return running.InProcessConn()
	}
	return nil, errors.New("the embedded NATS server is stopped")
}

// adjust runs the server as the level allows. On a low disk it takes no connection, but central still empties its stream,
// which may be what fills the disk. After a failed write it refuses all others until it is restarted.
func (e *embedded) adjust(level disk.Level) error {
	e.changing.Lock()
	defer e.changing.Unlock()
	if running := e.running.Load(); running != nil && level == e.level && !running.RanOutOfSpace() {
		return nil
	}
	if e.stop(); level == disk.Full {
		return nil
	}
	started, err := natsd.Start(&server.Options{
		Host: e.host, Port: e.port, DontListen: level == disk.Low,
		CustomClientAuthentication: e.gate, TLSConfig: e.gate.TLS, TLSTimeout: 30, AuthTimeout: 30,
		// The default is a share of what is free now, which may be next to nothing. The guard sets the limit.
		JetStreamMaxStore: 1 << 60,
	}, e.dir, e.logger)
	if err != nil {
		return fmt.Errorf("start the embedded NATS server: %w", err)
	}
	if e.level = level; level == disk.Roomy {
		e.logger.Info("NATS started", "address", e.addr())
	}
	e.running.Store(started)
	return nil
}

func (e *embedded) stop() {
	if running := e.running.Swap(nil); running != nil {
		running.Stop()
	}
}

// evict waits for a server that is starting, which may have let the gateways in already.
func (e *embedded) evict(gateways []string) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if running := e.running.Load(); running != nil {
		natsd.Evict(running.Server, gateways)
	}
}
