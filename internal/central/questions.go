package central

import (
	"context"
	"fmt"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/exchange"
)

// ask puts a question to a gateway. The error may be [exchange.ErrOffline] or [exchange.ErrTooOld].
func (s *Central) ask(ctx context.Context, gateway string, topic exchange.Topic, request []byte) ([]byte, error) {
	m := s.Member(gateway)
	if m == nil || m.Epoch() == 0 || gateway == books.CentralID {
		return nil, fmt.Errorf("%w: central has never heard from a gateway %q; meterd fleet lists the ids", books.ErrNotFound, gateway)
	}
	var answer []byte
	var err error
	switch {
	case !m.Attends:
		err = exchange.ErrTooOld
	case s.asker == nil:
		err = exchange.ErrOffline
	default:
		answer, err = s.asker.Ask(ctx, m.ID, m.Instance(), topic, request)
	}
	if err != nil {
		return nil, fmt.Errorf("gateway %s is %w", gateway, err)
	}
	return answer, nil
}
