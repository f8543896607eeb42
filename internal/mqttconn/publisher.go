package mqttconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	v5 "github.com/eclipse/paho.golang/packets"
	mqtt "github.com/eclipse/paho.mqtt.golang"
)

// Publisher publishes at QoS 1, one message at a time. After a failure it must be closed.
type Publisher interface {
	Publish(ctx context.Context, topic string, payload []byte) error
	Close()
}

// Publisher connects with MQTT 5, in which a broker can refuse a message. Under 3.1.1 Mosquitto
// acknowledges one that its ACL denies, so that version is only for a broker that does not take 5.
func (l Login) Publisher(ctx context.Context, brokerURL, clientID string) (Publisher, error) {
	u, err := ParseURL(brokerURL)
	if err != nil {
		return nil, err
	}
	conn, err := l.dial(ctx, u)
	if err != nil {
		return nil, unreachable(u.Host, err)
	}
	newer := publisher5{conn}
	answer, err := newer.exchange(ctx, &v5.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: clientID, CleanStart: true, KeepAlive: 60,
		Username: l.Username, UsernameFlag: l.Username != "", Password: []byte(l.Password), PasswordFlag: l.Username != "" && l.Password != "",
	})
	if greeting, ok := answer.(*v5.Connack); err == nil && ok && greeting.ReasonCode == v5.ConnackSuccess {
		return newer, nil
	}
	_ = conn.Close() // The broker has most likely closed it already.
	// Brokers turn 5 down in many ways. A wrong password or certificate fails this attempt too, which then says so.
	return l.publisher311(ctx, brokerURL, clientID)
}

func (l Login) publisher311(ctx context.Context, brokerURL, clientID string) (Publisher, error) {
	older := publisher311{mqtt.NewClient(l.Options(ctx, brokerURL, clientID))}
	if _, err := Connect(ctx, older.client); err != nil {
		return nil, err
	}
	return older, nil
}

type publisher5 struct{ conn net.Conn }

// exchange sends a packet, and returns the broker's next one.
func (p publisher5) exchange(ctx context.Context, request v5.Packet) (v5.Packet, error) {
	defer context.AfterFunc(ctx, func() { _ = p.conn.Close() })() // The read then fails.
	if _, err := request.WriteTo(p.conn); err != nil {
		return nil, err
	}
	answer, err := v5.ReadPacket(p.conn)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return answer.Content, nil
}

func (p publisher5) Publish(ctx context.Context, topic string, payload []byte) error {
	const firstRefusal = 0x80
	answer, err := p.exchange(ctx, &v5.Publish{Topic: topic, QoS: 1, PacketID: 1, Payload: payload})
	if err != nil {
		return fmt.Errorf("the connection to the broker ended: %w", err)
	}
	switch ack, ok := answer.(*v5.Puback); {
	case !ok:
		return errors.New("the broker ended the session, and did not acknowledge the message; see its log")
	case ack.ReasonCode == v5.PubackNotAuthorized:
		return fmt.Errorf(`the broker's access rules deny it; in Mosquitto's ACL, add "topic write %s" for meterd's user`, topic)
	case ack.ReasonCode >= firstRefusal:
		return fmt.Errorf("the broker refused it with the code %#x; see its log", ack.ReasonCode)
	}
	return nil
}

func (p publisher5) Close() {
	// Every message has had its answer, so nothing is lost if these fail.
	_, _ = new(v5.Disconnect).WriteTo(p.conn)
	_ = p.conn.Close()
}

type publisher311 struct{ client mqtt.Client }

func (p publisher311) Publish(ctx context.Context, topic string, payload []byte) error {
	_, err := Ask(ctx, func() mqtt.Token { return p.client.Publish(topic, 1, false, payload) })
	return err
}

func (p publisher311) Close() { p.client.Disconnect(100) }
