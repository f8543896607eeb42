package protocol

import (
	"bytes"
	"encoding/binary"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
)

const (
	longestText = 2 + 65535
	// controlLimit has room for a CONNECT whose five texts are each the longest, and for its properties.
	controlLimit = 6 * longestText
	// A read of bulkRead bytes has likely left more in the socket.
	bulkRead = 16 << 10
	// tlsHandshake is the first byte of TLS. Its upper half is that of a CONNECT.
	tlsHandshake = 0x16
)

// input is what has been read, and not handled yet.
type input struct {
	in []byte
	// oversized is the start of a message whose payload is too large. It lacks skipped bytes, of which toSkip have not come yet.
	oversized       *v5.Publish
	skipped, toSkip int
	packetBegan     time.Duration
	// lost says that nothing more will come.
	lost bool
}

func (i *input) unfinished() bool { return len(i.in) > 0 || i.oversized != nil }

// publishLimit leaves room for the longest topic, and as much in properties.
func (s *Server) publishLimit() int { return s.config.MaxPayload + 2*longestText }

// Readable reports whether the caller may read from the link now.
// A connection is read even while the queue is full, so that its message takes its turn with those of a flood.
func (c *Conn) Readable() bool {
	if s := c.server; c.reading() && c.phase == connected && s.journal.parked >= s.room()/2 {
		c.pause()
	}
	return c.reading()
}

// Receive takes bytes from the link. It keeps no reference to them.
func (c *Conn) Receive(data []byte) {
	s := c.server
	s.readClock()
	if !c.unfinished() {
		c.packetBegan = s.now
	}
	c.heard, c.keen = s.now, c.isKeen()
	if len(data) >= bulkRead {
		c.watch()
	}
	if len(c.in) > 0 {
		c.in = append(c.in, data...)
		c.goOn()
	} else if rest := c.consume(data); len(rest) > 0 {
		c.in = bytes.Clone(rest)
	}
	if c.ending != nil {
		if c.sinceShut += len(data); c.sinceShut > shutBytes {
			c.end(c.ending)
		}
	}
}

// Lost says that the link has nothing more to read, because the client has closed it or it has broken.
func (c *Conn) Lost() {
	c.server.readClock()
	c.lost = true
	c.goOn()
}

// resume goes on after a time in which the connection was not read.
func (c *Conn) resume() {
	now := c.server.now
	c.heard, c.packetBegan, c.shutAt = now, now, now
	c.watch()
	c.goOn()
}

// goOn handles what is buffered.
func (c *Conn) goOn() {
	if rest := c.consume(c.in); len(rest) == 0 {
		c.in = nil
	} else if len(rest) < len(c.in) {
		c.in = bytes.Clone(rest) // A few bytes must not keep a large packet's buffer.
	}
	switch {
	case !c.lost || !c.reading():
	case c.unfinished() && c.ending == nil:
		c.end(errHalfSent)
	default:
		c.end(nil)
	}
}

// consume handles packets for as long as it may, and returns the rest.
func (c *Conn) consume(data []byte) (rest []byte) {
	c.touch()
	for len(data) > 0 && c.reading() {
		used, failure := c.consumeOne(data)
		if failure != nil {
			c.end(failure)
		}
		if used == 0 {
			break
		}
		data, c.packetBegan = data[used:], c.server.now
	}
	if c.phase == ended {
		return nil
	}
	if c.paused {
		c.server.journal.parked += int64(len(data))
	}
	return data
}

// consumeOne uses nothing of a packet that is not whole yet, or must wait.
func (c *Conn) consumeOne(data []byte) (used int, _ *fault) {
	if c.oversized != nil {
		return c.skip(len(data))
	}
	kind := data[0] >> 4
	if c.phase == greeting && (kind != v5.CONNECT || data[0] == tlsHandshake) {
		return 0, notMQTT(data[0])
	}
	head, size, failure := readHead(data)
	if head == 0 {
		return 0, failure
	}
	kept := size
	if kind == v5.PUBLISH {
		kept = min(size, c.server.publishLimit())
	} else if size > controlLimit {
		return 0, tooLarge(size)
	}
	if len(data) < head+kept {
		return 0, nil
	}
	body := data[head : head+kept]
	if c.mustWait(kind, body) {
		c.pause()
		return 0, nil
	}
	return head + kept, c.handle(data[0], body, size-kept)
}

// mustWait reports whether a packet has to wait for a sync.
func (c *Conn) mustWait(kind byte, body []byte) bool {
	if kind == v5.PUBREL { // If the client has not waited for the PUBREC, a PUBCOMP would come before the sync.
		return len(body) >= 2 && c.unsynced[binary.BigEndian.Uint16(body)] > 0
	}
	return kind == v5.PUBLISH && (c.isFull() || c.server.isFull())
}

// readHead returns the length of a packet's fixed header, or 0 if that has not all come, and the size of the rest.
func readHead(data []byte) (head, size int, _ *fault) {
	const longestHead = 5
	length, n := binary.Uvarint(data[1:min(len(data), longestHead)])
	switch {
	case n > 0:
		return 1 + n, int(length), nil
	case len(data) >= longestHead:
		return 0, 0, malformed("a packet's length has over four bytes")
	}
	return 0, 0, nil
}

// skip passes over an oversized payload. The message is answered only at its end, since the client is still sending it.
func (c *Conn) skip(available int) (used int, _ *fault) {
	used = min(available, c.toSkip)
	if c.toSkip -= used; c.toSkip > 0 {
		return used, nil
	}
	p := c.oversized
	c.oversized = nil
	return used, c.publish(p, c.skipped)
}

// handle takes a packet whose body lacks so many bytes at its end.
func (c *Conn) handle(first byte, body []byte, lacking int) *fault {
	var bridge bool
	if c.phase == greeting {
		var failure *fault
		if c.version, bridge, failure = versionOf(body); failure != nil {
			return failure
		}
	}
	packet, err := c.server.codec.decode(c.version, first, body)
	if err != nil {
		return malformed("its packet of type %d cannot be read: %v", first>>4, err)
	}
	switch p := packet.(type) {
	case *v5.Connect:
		return c.connect(p, bridge)
	case *v5.Publish:
		if lacking == 0 {
			return c.publish(p, 0)
		}
		c.oversized, c.skipped, c.toSkip = p, lacking, lacking
	case *v5.Pubrel:
		// The message was on disk before its PUBREC, and no ids are kept, so there is nothing to release.
		c.send(&v5.Pubcomp{PacketID: p.PacketID})
		c.noteAnswered()
	case *v5.Puback:
		c.acknowledged(p)
	case *v5.Subscribe:
		return c.subscribe(p)
	case *v5.Unsubscribe:
		return c.unsubscribe(p)
	case *v5.Pingreq:
		c.send(&v5.Pingresp{})
	case *v5.Disconnect:
		return c.disconnect(p)
	default:
		return violation("it sent a packet of type %d, which has no place here", first>>4)
	}
	return nil
}
