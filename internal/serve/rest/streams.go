package rest

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
)

// failsEarly gives a stream that fails before its first message the answer of any other failed call.
// The routes would wrap it in {"error": …}, which the OpenAPI file promises only after status 200.
type failsEarly struct{ grpc.ClientConnInterface }

func (c failsEarly) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	if err != nil || !desc.ServerStreams {
		return stream, err
	}
	return headedStream{stream}, nil
}

type headedStream struct{ grpc.ClientStream }

// Header returns the failure of a stream that has ended without a header. gRPC leaves that to RecvMsg.
func (s headedStream) Header() (metadata.MD, error) {
	header, err := s.ClientStream.Header()
	if header == nil && err == nil {
		if err = s.RecvMsg(&emptypb.Empty{}); errors.Is(err, io.EOF) {
			return nil, nil
		}
	}
	return header, err
}
