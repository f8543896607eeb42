package mqttconn

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/eclipse/paho.mqtt.golang/packets"
)

// Open starts a clean MQTT 3.1.1 session, on a connection that has no buffers or goroutines.
// The caller reads and writes its packets, and keeps it alive.
func (l Login) Open(ctx context.Context, brokerURL, clientID string, keepAlive time.Duration) (net.Conn, error) {
	u, err := ParseURL(brokerURL)
	if err != nil {
		return nil, err
	}
	hello := &packets.ConnectPacket{
		FixedHeader:  packets.FixedHeader{MessageType: packets.Connect},
		ProtocolName: "MQTT", ProtocolVersion: 4, CleanSession: true, ClientIdentifier: clientID, Keepalive: uint16(keepAlive.Seconds()),
		Username: l.Username, Password: []byte(l.Password),
	}
	if u.User != nil {
		hello.Username = u.User.Username()
	}
	if password, ok := u.User.Password(); ok {
		hello.Password = []byte(password)
	}
	hello.UsernameFlag = hello.Username != ""
	hello.PasswordFlag = hello.UsernameFlag && len(hello.Password) > 0
	conn, err := l.dialBare(ctx, u)
	if err != nil {
		return nil, unreachable(u.Host, err)
	}
	if err := greet(ctx, conn, hello); err != nil {
		_ = conn.Close() // The greeting's failure says more.
		return nil, unreachable(u.Host, err)
	}
	return conn, nil
}

func greet(ctx context.Context, conn net.Conn, hello *packets.ConnectPacket) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })() // It fails only on a closed connection.
	if err := hello.Write(conn); err != nil {
		return err
	}
	answer, err := packets.ReadPacket(conn)
	if err != nil {
		return err
	}
	if ack, ok := answer.(*packets.ConnackPacket); ok {
		if refusal, known := packets.ConnErrors[ack.ReturnCode]; known {
			return refusal
		}
	}
	return errors.New("its answer is not MQTT 3.1.1")
}
