package mqttconn

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"time"
)

const (
	bufferSize = 16 << 10
	// coalesceFor is how long a write waits for others, so that a commit's acknowledgements share a packet.
	coalesceFor = 200 * time.Microsecond
	// writeTimeout frees whoever is acknowledging from a broker that has stopped reading.
	writeTimeout = 30 * time.Second
)

// buffered spares the system calls that paho would make: three to read a message and one to acknowledge it.
type buffered struct {
	net.Conn
	reader *bufio.Reader

	mu      sync.Mutex
	writer  *bufio.Writer
	flusher *time.Timer
	armed   bool
}

func buffer(conn net.Conn) *buffered {
	b := &buffered{Conn: conn, reader: bufio.NewReaderSize(conn, bufferSize), writer: bufio.NewWriterSize(conn, bufferSize/4)}
	b.flusher = time.AfterFunc(time.Hour, func() {
		if b.flush() != nil {
			_ = conn.Close() // The reader then reports the loss.
		}
	})
	return b
}

func (b *buffered) Read(p []byte) (int, error) { return b.reader.Read(p) }

func (b *buffered) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.armed {
		b.armed = true
		b.flusher.Reset(coalesceFor)
		if err := b.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
			return 0, err
		}
	}
	return b.writer.Write(p)
}

func (b *buffered) flush() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.armed = false
	return b.writer.Flush()
}

func (b *buffered) Close() error {
	b.flusher.Stop()
	return errors.Join(b.SetWriteDeadline(time.Now().Add(100*time.Millisecond)), b.flush(), b.Conn.Close())
}
