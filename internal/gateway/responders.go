package gateway

import (
	"context"
	"sync"

	"github.com/meterd/meterd/internal/exchange"
)

// responders are all that central can ask of a gateway.
func (g *gateway) responders() map[exchange.Topic]exchange.Responder {
	return map[exchange.Topic]exchange.Responder{
		exchange.Refresh: g.copies.noteStale,
	}
}

var _ exchange.Attendant = outbox{}

func (o outbox) Held() map[exchange.Series]string { return o.copies.held() }

func (o outbox) Attend(ctx context.Context, link exchange.Link) {
	var duties sync.WaitGroup
	duties.Go(func() { o.keepCopies(ctx, link) })
	exchange.Respond(ctx, link, o.identity().Progress.Instance, o.responders())
	duties.Wait()
}
