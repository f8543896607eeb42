package upload

import (
	"context"
	"os"

	"github.com/meterd/meterd/internal/exchange"
)

// link is one gateway's connection.
type link struct {
	conn    exchange.Link
	gateway string
}

func dial(route Route) (*link, error) {
	conn, err := exchange.Dial(route.URL, exchange.Subjects{Central: route.Central}, route.Gateway, route.Options)
	return &link{conn, route.Gateway}, err
}

// append adds a message to the gateway's log.
func (l *link) append(ctx context.Context, m exchange.Message, body []byte) error {
	m.Gateway = l.gateway
	m.Host, _ = os.Hostname() // It only helps to name a double.
	if m.Chunk == "" && m.Snapshot == nil {
		return l.conn.Append(ctx, exchange.EncodeBatch(m, body))
	}
	return l.conn.Append(ctx, exchange.Encode(m, body))
}
