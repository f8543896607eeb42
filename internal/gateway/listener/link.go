package listener

import (
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/meterd/meterd/internal/gateway/listener/protocol"
)

// writeSize is one TLS record, and bounds what a link keeps for a socket that is full.
const writeSize = 16 << 10

// link is a socket that never blocks, as a [protocol.Link].
type link struct {
	loop   *loop
	fd     int
	remote netip.AddrPort
	conn   *protocol.Conn
	// secure and wire are nil without TLS.
	secure *tls.Conn
	wire   *wire

	unsent []byte
	// mute says that a write has failed. What the client sent before it left is still to be read.
	mute      bool
	attention protocol.Attention
	// calm and eager are what each of the poller's sets looks for.
	calm, eager interest
}

func (k *link) open(certified string) {
	k.loop.links[k.fd], k.conn = k, k.loop.server.Open(k, certified)
	if k.secure != nil {
		k.wire.Conn, k.wire.link = nil, k
		k.decrypt(nil) // The CONNECT may have come with the end of the handshake.
	}
}

// serve is the connection's turn.
func (k *link) serve() {
	if len(k.unsent) > 0 {
		unsent := k.unsent
		k.unsent = nil
		k.send(unsent)
		k.conn.Writable()
	}
	if !k.conn.Readable() {
		return
	}
	switch n, err := unix.Read(k.fd, k.loop.received); {
	case errors.Is(err, unix.EAGAIN):
	case err != nil || n == 0:
		k.conn.Lost()
	case k.secure != nil:
		k.decrypt(k.loop.received[:n])
	default:
		k.conn.Receive(k.loop.received[:n])
	}
}

// decrypt takes all that TLS can give, since the poller cannot see what that holds back.
func (k *link) decrypt(arrived []byte) {
	k.wire.arrived = arrived
	plain, err := k.loop.decrypted[:0], error(nil)
	for err == nil {
		var n int
		plain = slices.Grow(plain, writeSize)
		n, err = k.secure.Read(plain[len(plain):cap(plain)])
		plain = plain[:len(plain)+n]
	}
	if k.loop.decrypted = plain; len(plain) > 0 {
		k.conn.Receive(plain)
	}
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		k.conn.Lost()
	}
}

func (k *link) Write(data []byte) (taken int) {
	for taken < len(data) && len(k.unsent) == 0 && !k.mute {
		piece := data[taken:min(taken+writeSize, len(data))]
		if k.secure == nil {
			k.send(piece)
		} else if _, err := k.secure.Write(piece); err != nil {
			k.mute = true
		}
		if !k.mute { // An alert that was not sent must not count as delivered.
			taken += len(piece)
		}
	}
	return taken
}

// send keeps what the socket has no room for.
func (k *link) send(data []byte) {
	if len(k.unsent) == 0 {
		n, err := unix.Write(k.fd, data)
		if k.mute = k.mute || err != nil && !errors.Is(err, unix.EAGAIN); k.mute {
			n = len(data)
		}
		data = data[max(n, 0):]
	}
	// Only TLS itself writes to a full socket, when a client asks it for new keys and never reads them.
	if k.unsent = append(k.unsent, data...); len(k.unsent) > 2*writeSize {
		k.unsent, k.mute = nil, true
	}
	k.Attend(k.attention)
}

func (k *link) Attend(attention protocol.Attention) {
	k.attention = attention
	calm, eager := interest{read: attention != protocol.Unread}, interest{read: attention == protocol.Eager, write: len(k.unsent) > 0}
	if err := errors.Join(k.loop.poller.calm.change(k.fd, &k.calm, calm), k.loop.poller.eager.change(k.fd, &k.eager, eager)); err != nil {
		k.loop.post(k.conn.Lost) // The kernel is out of memory, or of room for watched sockets.
	}
}

func (k *link) Shut() {
	_ = unix.Shutdown(k.fd, unix.SHUT_RD) // It fails only on a socket that has ended already.
}

func (k *link) Close() {
	if k.secure != nil {
		_ = k.secure.CloseWrite() // It only tells the client.
	}
	// A command that is being started holds a copy of the descriptor, which would keep the socket in the poller's sets.
	k.unsent = nil
	k.Attend(protocol.Unread)
	_ = unix.Close(k.fd) // What was not sent by now was no promise.
	delete(k.loop.links, k.fd)
	k.loop.open.Add(-1)
}

func (k *link) Remote() string { return k.remote.String() }

// wire is what TLS runs on: the socket during the handshake, and then the link.
type wire struct {
	net.Conn
	link    *link
	arrived []byte
}

// Read fails as a deadline does when nothing has arrived, since TLS can go on after that.
func (w *wire) Read(buffer []byte) (int, error) {
	if w.link == nil {
		return w.Conn.Read(buffer)
	}
	if len(w.arrived) == 0 {
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(buffer, w.arrived)
	w.arrived = w.arrived[n:]
	return n, nil
}

func (w *wire) Write(data []byte) (int, error) {
	if w.link == nil {
		return w.Conn.Write(data)
	}
	w.link.send(data)
	return len(data), nil
}

// SetWriteDeadline is called by TLS as it closes. A link never waits.
func (w *wire) SetWriteDeadline(time.Time) error { return nil }
