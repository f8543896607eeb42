package gateway

import (
	"context"
	"sync"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve"
)

// responders are all that central can ask of a gateway. None takes a token, so none may change what is billed or kept.
func (g *gateway) responders() map[exchange.Topic]exchange.Responder {
	own := &service{gateway: g}
	return map[exchange.Topic]exchange.Responder{
		exchange.Refresh:  g.copies.noteStale,
		exchange.Status:   serve.Relayed(g.getStatus),
		exchange.Usage:    serve.Relayed(own.GetUsage),
		exchange.Rejects:  serve.Relayed(own.ListRejects),
		exchange.Alerts:   serve.Relayed(g.alertService().ListAlerts),
		exchange.Explain:  serve.Relayed(own.ExplainEntry),
		exchange.Evidence: g.giveEvidence,
	}
}

func (o outbox) Held() map[exchange.Series]string { return o.copies.held() }

func (o outbox) Attend(ctx context.Context, link exchange.Link) {
	var duties sync.WaitGroup
	duties.Go(func() { o.keepCopies(ctx, link) })
	exchange.Respond(ctx, link, o.identity().Progress.Instance, o.responders())
	duties.Wait()
}
