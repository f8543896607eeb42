// Package serve is the gRPC and HTTP front that a gateway and central share.
package serve

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/rest"
)

const (
	// drainFor is how long calls in progress get at a stop. Watches never end, so they are cut then.
	drainFor = 200 * time.Millisecond
	// requestTimeout is how long a caller has to send its request.
	requestTimeout = 10 * time.Second
	// maxConnections, on each port, keeps callers from taking the files that the stores need.
	maxConnections = 256
)

// Version is this build's version, as the Go toolchain recorded it.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// Bind opens a port, and names the flag to change if it is taken.
func Bind(settings net.ListenConfig, addr, flag string) (net.Listener, error) {
	listener, err := settings.Listen(context.Background(), "tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use; stop what listens there, or choose another address with --%s", addr, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; check --%s", err, flag)
	}
	return listener, nil
}

// Listen is Bind, for a port that takes maxConnections.
func Listen(addr, flag string) (net.Listener, error) {
	listener, err := Bind(net.ListenConfig{}, addr, flag)
	if err != nil {
		return nil, err
	}
	return netutil.LimitListener(listener, maxConnections), nil
}

// Probes answer /readyz and /healthz. Each returns what is wrong, or nil.
type Probes struct {
	Ready, Healthy func() error
	// Writable, if set, goes before each call that may change something. Such a call would otherwise wait for room.
	Writable func() error
}

// Front is a process's two listeners.
type Front struct {
	GRPC   *Services
	Tokens *access.Tokens

	config       *config.Config
	grpcListener net.Listener
	inProcess    inProcess
	json         http.Handler
	sessions     *sessions
	http         *http.Server
	httpAddr     string
	health       *health.Server
	writable     func() error
	routes       atomic.Pointer[http.ServeMux]
	// reading is held by each HTTP request that may read the stores.
	reading sync.RWMutex
}

// Open takes both ports. HTTP answers at once: alive, and not ready. gRPC waits for Serve.
func Open(c *config.Config, credentials *access.Registry, logger *slog.Logger) (*Front, error) {
	secure, tlsErr := c.API.ServerTLS()
	adminToken, tokenErr := c.API.Secret()
	f := &Front{config: c, Tokens: access.NewTokens(credentials, adminToken), health: health.NewServer(), inProcess: newInProcess(), sessions: newSessions()}
	var routesErr error
	f.json, routesErr = rest.Handler(f.inProcess)
	const remedy = "set api.token_file or api.ca, or first run meterd token add on loopback"
	guarded := f.Tokens.Required() || c.API.CA != ""
	err := cmp.Or(tlsErr, tokenErr, routesErr, c.CheckExposure("grpc.listen", c.GRPCListen, guarded, remedy), c.CheckExposure("http.listen", c.HTTPListen, guarded, remedy))
	if err == nil {
		f.grpcListener, err = Listen(c.GRPCListen, "grpc-listen")
	}
	if err != nil {
		return nil, err
	}
	httpListener, err := Listen(c.HTTPListen, "http-listen")
	if err != nil {
		return nil, errors.Join(err, f.grpcListener.Close())
	}
	f.httpAddr = httpListener.Addr().String()
	if secure != nil {
		httpListener = tls.NewListener(httpListener, secure)
	}
	f.GRPC = f.newGRPC(secure, logger)
	grpc_health_v1.RegisterHealthServer(f.GRPC, f.health)
	reflection.Register(f.GRPC)

	f.route(Probes{Ready: func() error { return errors.New("starting") }, Healthy: func() error { return nil }}, nil)
	f.http = &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { f.routes.Load().ServeHTTP(w, r) }),
		ReadTimeout: requestTimeout, WriteTimeout: time.Minute, MaxHeaderBytes: maxHeader,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug), // A caller can cause any amount of it.
	}
	go func() { _ = f.http.Serve(httpListener) }() // It ends only at Close.
	return f, nil
}

// Serve starts answering for the services registered on GRPC, and for a site that needs a token to read.
func (f *Front) Serve(probes Probes, site http.Handler) {
	f.writable = probes.Writable
	f.route(probes, site)
	for service := range f.GRPC.GetServiceInfo() {
		f.health.SetServingStatus(service, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	for _, listener := range []net.Listener{f.grpcListener, f.inProcess} {
		go func() { _ = f.GRPC.Serve(listener) }() // It ends only at Close.
	}
}

// GRPCAddr returns the address that gRPC listens on.
func (f *Front) GRPCAddr() string { return f.grpcListener.Addr().String() }

// HTTPAddr returns the address that HTTP listens on.
func (f *Front) HTTPAddr() string { return f.httpAddr }

// Close stops both servers, and returns once no handler runs.
func (f *Front) Close() error {
	f.health.Shutdown()
	err := f.http.Close()
	cut := time.AfterFunc(drainFor, f.GRPC.Stop)
	defer cut.Stop()
	f.GRPC.GracefulStop()
	_ = f.grpcListener.Close() // Already closed, if Serve ran.
	f.reading.Lock()           // It stays locked, since the stores close next.
	return err
}
