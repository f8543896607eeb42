package serve

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"
)

const (
	// largeAtOnce is how many calls may read their request, or work on a large one, at a time.
	largeAtOnce = 4
	// smallRequest is also how much of its request a call may send before its turn. gRPC allows no smaller window.
	smallRequest = 64 << 10
	// longestTurn keeps callers that send slowly, or not at all, from holding up the rest.
	longestTurn = 500 * time.Millisecond
)

// turns makes calls take turns at reading their request, so that many large ones do not fill the memory together.
// It is a stats handler because that is the only hook on a call's own goroutine before gRPC reads the request.
type turns chan struct{}

func takeTurns() []grpc.ServerOption {
	return []grpc.ServerOption{
		grpc.StatsHandler(make(turns, largeAtOnce)), grpc.StaticStreamWindowSize(smallRequest), grpc.StaticConnWindowSize(maxRequest),
	}
}

type turnKey struct{}

// turn is one call's place. Its end may be called more than once.
type turn struct{ end func() }

func (turns) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, turnKey{}, &turn{end: func() {}})
}

func (t turns) HandleRPC(ctx context.Context, event stats.RPCStats) {
	own, tagged := ctx.Value(turnKey{}).(*turn)
	if !tagged {
		return
	}
	switch event := event.(type) {
	case *stats.Begin:
		clock(ctx).Stop() // Waiting for a turn does not count against the caller's time limit.
		own.end = t.await(ctx)
		clock(ctx).Reset(requestTimeout)
	case *stats.InPayload:
		if event.Length <= smallRequest {
			own.end()
		}
	case *stats.End:
		own.end()
	}
}

// await returns once it is the call's turn, or the call is over.
func (t turns) await(ctx context.Context) (end func()) {
	select {
	case t <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	free := sync.OnceFunc(func() { <-t })
	expiry := time.AfterFunc(longestTurn, free)
	return func() {
		expiry.Stop()
		free()
	}
}

func (turns) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }

func (turns) HandleConn(context.Context, stats.ConnStats) {}
