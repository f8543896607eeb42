package protocol

import (
	"fmt"

	v5 "github.com/eclipse/paho.golang/packets"
)

// Cause is a kind of reason for which a connection is refused or cut off.
type Cause uint8

// The causes.
const (
	Malformed Cause = iota
	Credentials
	Handshake
	Stalled
	Silent
	TakenOver
	Behind
	Limit
	causes
)

func (c Cause) String() string {
	return [causes]string{"malformed", "credentials", "tls", "stalled", "silent", "taken_over", "behind", "limit"}[c]
}

// fault is why a connection ends. Its code is for a CONNACK or a DISCONNECT of MQTT 5, and its text for the log.
type fault struct {
	cause Cause
	code  byte
	text  string
}

var (
	errNoConnect  = &fault{Stalled, v5.ConnackUnspecifiedError, fmt.Sprintf("it sent no CONNECT within %v", ConnectTime)}
	errUnfinished = &fault{Stalled, v5.DisconnectUnspecifiedError, fmt.Sprintf("it did not finish a packet within %v", packetTime)}
	errHalfSent   = &fault{Stalled, v5.DisconnectMalformedPacket, "it ended in the middle of a packet"}
	errSilent     = &fault{Silent, v5.DisconnectKeepAliveTimeout, "it was silent for one and a half times its keep-alive"}
	errTakenOver  = &fault{TakenOver, v5.DisconnectSessionTakenOver, "another connection has its client id; if this repeats, two devices share that id"}
	errBehind     = &fault{Behind, v5.DisconnectQuotaExceeded, "it does not take what it is sent, and is a quarter of mqtt.queue_size behind"}
	errHoldsMost  = &fault{Limit, v5.DisconnectQuotaExceeded, "connections hold over mqtt.queue_size in memory, and this one held the most"}
	errRevoked    = &fault{Credentials, v5.DisconnectNotAuthorized, "its credentials have changed, or it has none and now needs some"}
	errStopping   = &fault{Limit, v5.DisconnectServerShuttingDown, "the gateway takes no more"}
)

func malformed(format string, args ...any) *fault {
	return &fault{Malformed, v5.DisconnectMalformedPacket, fmt.Sprintf(format, args...)}
}

func violation(format string, args ...any) *fault {
	return &fault{Malformed, v5.DisconnectProtocolError, fmt.Sprintf(format, args...)}
}

func badTopic(topic string) *fault {
	return &fault{Malformed, v5.DisconnectTopicNameInvalid, fmt.Sprintf("%.100q is no topic: that must be UTF-8, without +, # or NUL", topic)}
}

func tooLarge(size int) *fault {
	return &fault{Malformed, v5.DisconnectPacketTooLarge, fmt.Sprintf("it announces a packet of %d bytes, and the limit is %d", size, controlLimit)}
}

func notMQTT(first byte) *fault {
	switch first {
	case tlsHandshake:
		return malformed("it begins a TLS handshake; set mqtt.cert and mqtt.key, or turn TLS off on the device")
	case 'G':
		return malformed("it speaks HTTP; MQTT over WebSocket needs an outside broker")
	}
	return malformed("its first packet is no CONNECT")
}
