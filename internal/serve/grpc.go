package serve

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/scope"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/keyed"
)

const (
	maxRequest = 1 << 20
	maxHeader  = 16 << 10
)

func (f *Front) newGRPC(secure *tls.Config, logger *slog.Logger) *Services {
	survive := recovery.WithRecoveryHandlerContext(func(ctx context.Context, cause any) error {
		method, _ := grpc.Method(ctx)
		logger.Error("a call panicked", "method", method, "cause", cause, "stack", string(debug.Stack()))
		return status.Error(codes.Internal, "the call met a fault in meterd; the server's log has the details")
	})
	options := []grpc.ServerOption{
		grpc.WaitForHandlers(true), grpc.MaxRecvMsgSize(maxRequest), grpc.MaxHeaderListSize(maxHeader), grpc.MaxConcurrentStreams(64),
		grpc.ConnectionTimeout(requestTimeout), grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: 5 * time.Minute, Time: time.Minute}),
		grpc.InTapHandle(startClock),
		grpc.ChainUnaryInterceptor(recovery.UnaryServerInterceptor(survive), f.unary),
		grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor(survive), f.stream),
	}
	options = append(options, takeTurns()...)
	if secure != nil {
		options = append(options, grpc.Creds(tlsFromOutside{credentials.NewTLS(secure)}))
	}
	return &Services{Server: grpc.NewServer(options...), Rule: &scope.Rule{}, methods: map[string]unaryMethod{}}
}

type clockKey struct{}

// startClock cuts off a call whose request does not come. It runs when the headers do.
func startClock(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	return context.WithValue(ctx, clockKey{}, time.AfterFunc(requestTimeout, cancel)), nil
}

func clock(ctx context.Context) *time.Timer { return ctx.Value(clockKey{}).(*time.Timer) }

// admit returns the call's context with its caller, who is within the method's scope.
func (f *Front) admit(call context.Context, method string) (context.Context, error) {
	token := bearer(strings.Join(metadata.ValueFromIncomingContext(call, "authorization"), ","))
	caller, err := f.Tokens.Admit(token, scope.Of(method))
	return access.WithCaller(call, caller), err
}

// TokenName names the token of a gRPC call. It is empty if the call has none, or has the settings' own.
func (f *Front) TokenName(call context.Context) string { return access.CallerOf(call).Name }

func bearer(authorization string) string {
	if scheme, token, _ := strings.Cut(authorization, " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	return ""
}

func (f *Front) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	clock(ctx).Stop()
	ctx, err := f.admit(ctx, info.FullMethod)
	if err != nil {
		return nil, withCode(err)
	}
	if f.writable != nil && scope.Of(info.FullMethod) == access.Admins {
		if err := f.writable(); err != nil {
			return nil, status.Error(codes.FailedPrecondition, err.Error())
		}
	}
	resp, err := f.GRPC.Rule.Call(ctx, info.FullMethod, req, handler)
	return resp, withCode(err)
}

func (f *Front) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx, err := f.admit(stream.Context(), info.FullMethod)
	if err != nil {
		return withCode(err)
	}
	return withCode(handler(server, guardedStream{stream, ctx, func() error {
		_, err := f.admit(stream.Context(), info.FullMethod)
		return err
	}}))
}

// guardedStream times each request, and stops answering once its token is revoked.
type guardedStream struct {
	grpc.ServerStream
	ctx   context.Context
	allow func() error
}

func (s guardedStream) Context() context.Context { return s.ctx }

func (s guardedStream) RecvMsg(m any) error {
	clock(s.Context()).Reset(requestTimeout)
	defer clock(s.Context()).Stop()
	return s.ServerStream.RecvMsg(m)
}

func (s guardedStream) SendMsg(m any) error {
	if err := s.allow(); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(m)
}

// withCode is the one place that gives errors their gRPC codes.
func withCode(err error) error {
	if _, coded := status.FromError(err); coded {
		return err
	}
	for cause, code := range map[error]codes.Code{
		books.ErrInvalid: codes.InvalidArgument, books.ErrRefused: codes.FailedPrecondition, books.ErrNotFound: codes.NotFound,
		access.ErrNoToken: codes.Unauthenticated, access.ErrWrongToken: codes.Unauthenticated, access.ErrNotAllowed: codes.PermissionDenied,
		kv.ErrDamaged: codes.DataLoss, keyed.ErrStopped: codes.Unavailable,
		context.Canceled: codes.Canceled, context.DeadlineExceeded: codes.DeadlineExceeded,
	} {
		if errors.Is(err, cause) {
			return status.Error(code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}
