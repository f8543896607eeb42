package serve

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/serve/scope"
)

// Services is the gRPC server. It is also the pages' connection to its own unary methods, under the same rule as any other caller.
// Such a call is for the context's caller, runs on the page's goroutine, and returns the method's own error.
type Services struct {
	*grpc.Server
	// Rule may be replaced until the front serves.
	Rule    *scope.Rule
	methods map[string]unaryMethod
}

type unaryMethod struct {
	service any
	handler grpc.MethodHandler
}

// RegisterService implements [grpc.ServiceRegistrar].
func (s *Services) RegisterService(desc *grpc.ServiceDesc, service any) {
	s.Server.RegisterService(desc, service)
	for _, method := range desc.Methods {
		s.methods["/"+desc.ServiceName+"/"+method.MethodName] = unaryMethod{service, method.Handler}
	}
}

// Invoke implements [grpc.ClientConnInterface].
func (s *Services) Invoke(ctx context.Context, name string, request, reply any, _ ...grpc.CallOption) error {
	method, served := s.methods[name]
	if !served {
		return status.Errorf(codes.Unimplemented, "this server has no method %s", name)
	}
	decode := func(into any) error {
		proto.Merge(into.(proto.Message), request.(proto.Message))
		return nil
	}
	response, err := method.handler(method.service, ctx, decode, func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return s.Rule.Call(ctx, name, request, handler)
	})
	if err == nil {
		proto.Merge(reply.(proto.Message), response.(proto.Message))
	}
	return err
}

// NewStream implements [grpc.ClientConnInterface].
func (*Services) NewStream(_ context.Context, _ *grpc.StreamDesc, name string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, status.Errorf(codes.Unimplemented, "a page cannot call %s, which streams", name)
}
