package mqttconn

import (
	"cmp"
	"net"
	"syscall"
	"time"
)

const (
	usualMessage = 128 // bytes
	// longestPause is also how often the pause is worked out again.
	longestPause  = 100 * time.Millisecond
	shortestPause = time.Millisecond
	// quietBytes is well inside Linux's usual receive buffer, which a higher mark would resize.
	quietBytes = 32 << 10
)

// paced lets messages gather in the socket, since waking the process costs more than handling one.
// After a read that empties it, it pauses for as long as a quarter of the broker's window has lately taken to come.
type paced struct {
	net.Conn
	socket   syscall.RawConn
	inflight int

	emptied bool
	pause   time.Duration
	since   time.Time
	bytes   int // read from the time in since
}

// pace starts without a pause, which would only slow the handshakes.
func pace(conn net.Conn, inflight int) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok || inflight == 0 {
		return conn
	}
	socket, _ := tcp.SyscallConn() // It fails only on a nil connection.
	return &paced{Conn: conn, socket: socket, inflight: inflight, since: time.Now()}
}

func (p *paced) Read(buffer []byte) (int, error) {
	if elapsed := time.Since(p.since); elapsed >= longestPause {
		quarters := float64(p.bytes+1) / float64(p.inflight*usualMessage/4)
		p.pause, p.since, p.bytes = time.Duration(min(float64(elapsed)/quarters, float64(longestPause))), time.Now(), 0
	}
	if p.emptied && p.pause >= shortestPause {
		if err := p.rest(); err != nil {
			return 0, err
		}
	}
	n, err := p.Conn.Read(buffer)
	p.emptied, p.bytes = n < len(buffer), p.bytes+n
	return n, err
}

// rest raises the socket's low-water mark for the pause. Otherwise each packet would wake Go's poller, though nobody reads.
func (p *paced) rest() error {
	if err := p.wakeAt(quietBytes); err != nil {
		return err
	}
	time.Sleep(p.pause)
	return p.wakeAt(1)
}

func (p *paced) wakeAt(bytes int) (err error) {
	closed := p.socket.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
	})
	return cmp.Or(closed, err)
}
