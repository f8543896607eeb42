package listener

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meterd/meterd/internal/gateway/listener/protocol"
)

const (
	// While mostHandshakes are under way, another begins each handshakePause. That bounds the memory
	// of a fleet that connects at once, and yet clients that stall cannot keep the others out.
	mostHandshakes = 256
	handshakePause = 2 * time.Millisecond
	acceptPause    = 100 * time.Millisecond
	mostReports    = 10_000
)

// descriptorCeiling leaves an eighth of the process's descriptors, from 64 to 4,096, to the stores and the API.
// The kernel hands out the lowest free number, so a descriptor's own number tells how many are in use.
func descriptorCeiling() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // It fails only on a bad argument.
	most := int(min(limit.Cur, math.MaxInt32))
	return most - min(max(most/8, 64), 4096)
}

var errNoDescriptors = errors.New("the gateway has no file descriptors to spare; raise LimitNOFILE, or ulimit -n")

func (l *loop) accept(ctx context.Context, port net.Listener) {
	ceiling, handshakes := descriptorCeiling(), make(chan struct{}, mostHandshakes)
	for {
		conn, err := port.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			l.report(protocol.Limit, port.Addr(), err)
			time.Sleep(acceptPause)
			continue
		}
		socket := conn.(*net.TCPConn)
		switch {
		case l.open.Add(1) > l.config.MaxConnections:
			l.refuse(socket, protocol.Limit, fmt.Errorf("the gateway has %d connections; raise limits.connections", l.config.MaxConnections))
		case l.config.TLS == nil:
			l.adopt(socket, ceiling, &link{}, "")
		case descriptorOf(socket) >= ceiling:
			l.refuse(socket, protocol.Limit, errNoDescriptors)
		default:
			release := func() {}
			select {
			case handshakes <- struct{}{}:
				release = func() { <-handshakes }
			case <-time.After(handshakePause):
			}
			l.helpers.Go(func() { defer release(); l.shakeHands(ctx, socket, ceiling) })
		}
	}
}

func (l *loop) refuse(socket *net.TCPConn, cause protocol.Cause, why error) {
	l.report(cause, socket.RemoteAddr(), why)
	l.discard(socket)
}

// report leaves a refusal uncounted if mostReports wait, as they may while the journal holds the loop up.
func (l *loop) report(cause protocol.Cause, remote net.Addr, why error) {
	if l.reports.Load() < mostReports {
		l.reports.Add(1)
		l.post(func() { l.reports.Add(-1); l.server.Refuse(cause, remote.String(), why.Error()) })
	}
}

func (l *loop) discard(socket *net.TCPConn) {
	_ = socket.Close() // Nothing that it sent was answered.
	l.open.Add(-1)
}

func (l *loop) shakeHands(ctx context.Context, socket *net.TCPConn, ceiling int) {
	k := &link{wire: &wire{Conn: socket}}
	k.secure = tls.Server(k.wire, l.config.TLS)
	limited, cancel := context.WithTimeout(ctx, protocol.ConnectTime)
	defer cancel()
	if err := k.secure.HandshakeContext(limited); ctx.Err() != nil || errors.Is(err, io.EOF) {
		l.discard(socket) // One that leaves without a word is a probe of the port.
		return
	} else if errors.Is(err, context.DeadlineExceeded) {
		l.refuse(socket, protocol.Stalled, fmt.Errorf("it did not finish its TLS handshake within %v", protocol.ConnectTime))
		return
	} else if err != nil {
		l.refuse(socket, protocol.Handshake, fmt.Errorf("its TLS handshake failed: %w", err))
		return
	}
	var certified string
	if chains := k.secure.ConnectionState().VerifiedChains; len(chains) > 0 {
		certified = chains[0][0].Subject.CommonName
	}
	l.adopt(socket, ceiling, k, certified)
}

// adopt takes a socket away from Go's poller, which would wake the process for each packet, and gives it to the loop.
func (l *loop) adopt(socket *net.TCPConn, ceiling int, k *link, certified string) {
	fd, err := unix.FcntlInt(uintptr(descriptorOf(socket)), unix.F_DUPFD_CLOEXEC, 0)
	if err == nil && fd >= ceiling {
		err = cmp.Or(unix.Close(fd), errNoDescriptors)
	}
	if err != nil {
		l.refuse(socket, protocol.Limit, err)
		return
	}
	k.loop, k.fd, k.remote = l, fd, socket.RemoteAddr().(*net.TCPAddr).AddrPort()
	_ = socket.Close() // The copy keeps the connection open.
	l.post(func() { k.open(certified) })
}

// descriptorOf is good until the socket is closed.
func descriptorOf(socket *net.TCPConn) (descriptor int) {
	descriptor = -1
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { descriptor = int(fd) }) // A closed socket has none.
	}
	return descriptor
}
