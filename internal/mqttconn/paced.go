package mqttconn

import (
	"net"
	"time"
)

const (
	usualMessage = 128 // bytes
	// longestPause is also how often the pause is worked out again.
	longestPause  = 100 * time.Millisecond
	shortestPause = time.Millisecond
)

// paced lets messages gather in the socket, since waking the process costs more than handling one.
// After a read that empties it, it pauses for as long as a quarter of the broker's window has lately taken to come.
type paced struct {
	net.Conn
	inflight int

	emptied bool
	pause   time.Duration
	since   time.Time
	bytes   int // since then
}

// pace starts without a pause, which would only slow the handshakes.
func pace(conn net.Conn, inflight int) net.Conn {
	if inflight == 0 {
		return conn
	}
	return &paced{Conn: conn, inflight: inflight, since: time.Now()}
}

func (p *paced) Read(buffer []byte) (int, error) {
	if elapsed := time.Since(p.since); elapsed >= longestPause {
		quarters := float64(p.bytes+1) / float64(p.inflight*usualMessage/4)
		p.pause, p.since, p.bytes = time.Duration(min(float64(elapsed)/quarters, float64(longestPause))), time.Now(), 0
	}
	if p.emptied && p.pause >= shortestPause {
		time.Sleep(p.pause)
	}
	n, err := p.Conn.Read(buffer)
	p.emptied, p.bytes = n < len(buffer), p.bytes+n
	return n, err
}
