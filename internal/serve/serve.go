// Package serve is the gRPC and HTTP front that a gateway and central share.
package serve

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/kv"
	"github.com/meterd/meterd/keyed"
)

// drainFor is how long calls in progress get at a stop. Watches never end, so they are cut then.
const drainFor = 200 * time.Millisecond

// Version is this build's version, as the Go toolchain recorded it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Listen opens a port, and names the flag to change if it is taken.
func Listen(addr, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use; stop what listens there, or choose another address with --%s", addr, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; check --%s", err, flag)
	}
	return listener, nil
}

// Probes answer /readyz and /healthz. Each returns what is wrong, or nil.
type Probes struct{ Ready, Healthy func() error }

// Front is a process's two listeners.
type Front struct {
	GRPC         *grpc.Server
	grpcListener net.Listener
	http         *http.Server
	httpAddr     string
	health       *health.Server
	probes       atomic.Pointer[Probes]
}

// Open takes both ports. HTTP answers at once: alive, and not ready. gRPC waits for Serve.
func Open(grpcAddr, httpAddr string) (*Front, error) {
	grpcListener, err := Listen(grpcAddr, "grpc-listen")
	if err != nil {
		return nil, err
	}
	httpListener, err := Listen(httpAddr, "http-listen")
	if err != nil {
		return nil, errors.Join(err, grpcListener.Close())
	}
	f := &Front{grpcListener: grpcListener, httpAddr: httpListener.Addr().String(), health: health.NewServer()}
	f.probes.Store(&Probes{Ready: func() error { return errors.New("starting") }, Healthy: func() error { return nil }})
	f.GRPC = grpc.NewServer(grpc.WaitForHandlers(true), grpc.UnaryInterceptor(codeUnary), grpc.StreamInterceptor(codeStream))
	grpc_health_v1.RegisterHealthServer(f.GRPC, f.health)
	reflection.Register(f.GRPC)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { answer(w, f.probes.Load().Ready()) })
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, f.probes.Load().Healthy()) })
	f.http = &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, MaxHeaderBytes: 16 << 10}
	go func() { _ = f.http.Serve(httpListener) }() // It ends only at Close.
	return f, nil
}

func answer(w http.ResponseWriter, problem error) {
	if problem != nil {
		http.Error(w, problem.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// Serve starts answering for the services registered on GRPC.
func (f *Front) Serve(probes Probes) {
	f.probes.Store(&probes)
	for service := range f.GRPC.GetServiceInfo() {
		f.health.SetServingStatus(service, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	go func() { _ = f.GRPC.Serve(f.grpcListener) }() // It ends only at Close.
}

// GRPCAddr returns the address that gRPC listens on.
func (f *Front) GRPCAddr() string { return f.grpcListener.Addr().String() }

// HTTPAddr returns the address that HTTP listens on.
func (f *Front) HTTPAddr() string { return f.httpAddr }

// Close stops both servers, and returns once no handler runs.
func (f *Front) Close() error {
	f.health.Shutdown()
	cut := time.AfterFunc(drainFor, f.GRPC.Stop)
	defer cut.Stop()
	f.GRPC.GracefulStop()
	_ = f.grpcListener.Close() // Already closed, if Serve ran.
	return f.http.Close()
}

func codeUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	resp, err := handler(ctx, req)
	return resp, withCode(err)
}

func codeStream(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return withCode(handler(server, stream))
}

// withCode is the one place that gives errors their gRPC codes.
func withCode(err error) error {
	if _, coded := status.FromError(err); coded {
		return err
	}
	for cause, code := range map[error]codes.Code{
		books.ErrInvalid: codes.InvalidArgument, books.ErrRefused: codes.FailedPrecondition, books.ErrNotFound: codes.NotFound,
		kv.ErrDamaged: codes.DataLoss, keyed.ErrStopped: codes.Unavailable,
		context.Canceled: codes.Canceled, context.DeadlineExceeded: codes.DeadlineExceeded,
	} {
		if errors.Is(err, cause) {
			return status.Error(code, err.Error())
		}
	}
	return status.Error(codes.Internal, err.Error())
}
