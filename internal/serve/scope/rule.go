package scope

import (
	"context"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/serve/access"
)

// Rule stands between every caller and the services.
type Rule struct{}

// Call makes a unary call for the context's caller, if the method's scope lets it in.
func (r *Rule) Call(ctx context.Context, method string, request any, handler grpc.UnaryHandler) (any, error) {
	caller := access.CallerOf(ctx)
	if err := caller.May(Of(method)); err != nil {
		return nil, err
	}
	if caller.SeesAll() || Of(method) == access.Anyone {
		return handler(ctx, request)
	}
	return nil, access.ErrNotOwn
}
