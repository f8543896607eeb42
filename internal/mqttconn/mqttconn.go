// Package mqttconn sets paho up to be cheap and predictable, for the gateway's source and the simulator alike.
package mqttconn

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"strings"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/eclipse/paho.mqtt.golang/packets"
)

const connectTimeout = 10 * time.Second

// defaultPorts holds the schemes that a broker's URL may have.
var defaultPorts = map[string]string{"tcp": "1883", "mqtt": "1883", "ssl": "8883", "tls": "8883", "mqtts": "8883"}

// ParseURL reads a broker's address, with or without a scheme and port.
func ParseURL(text string) (*url.URL, error) {
	if !strings.Contains(text, "://") {
		text = "tcp://" + text
	}
	u, err := url.Parse(text)
	if err != nil || defaultPorts[u.Scheme] == "" || u.Hostname() == "" {
		return nil, errors.New("not a broker's address, such as tcp://127.0.0.1:1883 or mqtts://host:8883")
	}
	if u.Port() == "" {
		u.Host = net.JoinHostPort(u.Hostname(), defaultPorts[u.Scheme])
	}
	return u, nil
}

// Login is what a client presents. With TLS set, it connects over TLS whatever the URL's scheme.
type Login struct {
	Username, Password string
	TLS                *tls.Config
	// Inflight, if set, is the broker's window. Messages may then wait up to 100 ms, to be read together.
	Inflight int
	// Inbox, if set, takes the messages that would go to the client's handlers.
	Inbox *Inbox
}

// Options returns settings for one MQTT 3.1.1 connection that does not reconnect by itself.
func (l Login) Options(ctx context.Context, brokerURL, clientID string) *mqtt.ClientOptions {
	options := mqtt.NewClientOptions().
		SetUsername(l.Username).
		SetPassword(l.Password).
		SetClientID(clientID).
		SetProtocolVersion(4).
		SetAutoReconnect(false).
		SetConnectTimeout(connectTimeout).
		SetLogger(slog.New(slog.DiscardHandler)). // The default formats every debug line, and throws it away.
		SetStore(noStore{}).
		SetCustomOpenConnectionFn(func(u *url.URL, _ mqtt.ClientOptions) (net.Conn, error) { return l.dial(ctx, u) })
	if u, err := ParseURL(brokerURL); err == nil {
		options.Servers = []*url.URL{u}
	}
	return options
}

func (l Login) dial(ctx context.Context, u *url.URL) (net.Conn, error) {
	conn, err := l.dialBare(ctx, u)
	if err != nil {
		return nil, err
	}
	if l.Inbox == nil {
		return buffer(conn), nil
	}
	return &sifted{buffered: buffer(conn), inbox: *l.Inbox}, nil
}

// dialBare opens a connection without buffers.
func (l Login) dialBare(ctx context.Context, u *url.URL) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", u.Host)
	if err != nil {
		return nil, err
	}
	// The pacing goes under TLS, which would hand over one message at a time.
	conn = pace(conn, l.Inflight)
	if l.TLS == nil && defaultPorts[u.Scheme] != "8883" {
		return conn, nil
	}
	settings := cmp.Or(l.TLS, &tls.Config{}).Clone()
	settings.ServerName = cmp.Or(settings.ServerName, u.Hostname())
	secure := tls.Client(conn, settings)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close() // A handshake that timed out has closed it already.
		return nil, err
	}
	return secure, nil
}

// Connect connects the client, and reports whether the broker still had its session.
func Connect(ctx context.Context, client mqtt.Client) (resumed bool, err error) {
	token := client.Connect()
	if err = Wait(ctx, token); err == nil {
		result, ok := token.(*mqtt.ConnectToken)
		return ok && result.SessionPresent(), nil
	}
	client.Disconnect(0)
	options := client.OptionsReader()
	if len(options.Servers()) == 0 {
		return false, err
	}
	return false, unreachable(options.Servers()[0].Host, err)
}

func unreachable(host string, err error) error {
	remedy := "check that it is running, and that --mqtt-url is right"
	if errors.Is(err, packets.ErrorRefusedNotAuthorised) || errors.Is(err, packets.ErrorRefusedBadUsernameOrPassword) {
		remedy = "the user name or password is wrong, missing or revoked"
	} else if strings.Contains(err.Error(), "certificate") {
		remedy = "check the certificates at both ends, the CA, and the clock"
	}
	return fmt.Errorf("cannot reach the broker at %s: %w; %s", host, err, remedy)
}

// Wait returns the token's result, or why ctx ended first.
func Wait(ctx context.Context, token mqtt.Token) error {
	select {
	case <-token.Done():
		return token.Error()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Ask makes a request and waits for its result. If the connection ends just then, paho blocks
// for 30 s before it even returns a token, so the request has a goroutine of its own.
func Ask(ctx context.Context, request func() mqtt.Token) (mqtt.Token, error) {
	sent := make(chan mqtt.Token, 1)
	go func() { sent <- request() }()
	select {
	case token := <-sent:
		return token, Wait(ctx, token)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// IsOversized reports a connection that ended on a packet past the client's limit.
func IsOversized(err error) bool { return errors.Is(err, packets.ErrPacketTooLarge) }

// noStore keeps nothing: the broker holds what is unacknowledged, and a client lasts one connection.
type noStore struct{}

func (noStore) Open()                             {}
func (noStore) Put(string, packets.ControlPacket) {}
func (noStore) Get(string) packets.ControlPacket  { return nil }
func (noStore) All() []string                     { return nil }
func (noStore) Del(string)                        {}
func (noStore) Close()                            {}
func (noStore) Reset()                            {}
