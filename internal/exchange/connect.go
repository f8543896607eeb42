package exchange

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
)

// Conn is a connection that never gives up, and that buffers nothing while it is down.
type Conn struct {
	*nats.Conn
	// refusal is why the last attempt to connect failed.
	refusal atomic.Pointer[error]
}

// Connect starts connecting. It fails only on bad settings.
func Connect(url, name string, options ...nats.Option) (_ *Conn, err error) {
	c := &Conn{}
	c.Conn, err = nats.Connect(url, append([]nats.Option{
		nats.Name(name), nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectBufSize(-1), nats.PingInterval(20 * time.Second), nats.MaxPingsOutstanding(3),
		nats.CustomReconnectDelay(func(attempts int) time.Duration { return min(100*time.Millisecond<<min(attempts, 6), 5*time.Second) }),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) { c.refusal.Store(&err) }),
	}, options...)...)
	return c, err
}

// Refusal says why NATS refuses a login, where the one who logs in knows more than NATS tells.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Explaining is an option for [Connect], which makes [Conn.Offline] give this for a refused login.
func (r Refusal) Explaining() nats.Option {
	return func(o *nats.Options) error {
		record := o.ReconnectErrCB
		o.ReconnectErrCB = func(conn *nats.Conn, err error) {
			if errors.Is(err, nats.ErrAuthorization) {
				err = r
			}
			record(conn, err)
		}
		return nil
	}
}

// Offline says why the connection is down, and what to check.
func (c *Conn) Offline() error {
	var cause error
	if refusal := c.refusal.Load(); refusal != nil {
		cause = *refusal
	}
	switch text := fmt.Sprint(cause); {
	case errors.As(cause, new(Refusal)):
		return cause
	case errors.Is(cause, nats.ErrAuthorization):
		return errors.New("NATS refuses the login: the user name or password is wrong, missing or revoked")
	case strings.Contains(text, "certificate"), strings.Contains(text, "tls"), errors.Is(cause, nats.ErrSecureConnWanted):
		return fmt.Errorf("NATS is out of reach: %w; check the certificates at both ends, nats.ca, and the clock", cause)
	}
	return errors.New("NATS is out of reach; check the network and nats.url")
}
