package serve

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/meterd/meterd/internal/exchange"
)

// Central relays a call to a gateway as a question whose body is the request.
// The answer is a byte with the gRPC code, and then the response or the error's text.

// Relayed lets central make one of a gateway's calls over the uplink.
func Relayed[Request any, In interface {
	*Request
	proto.Message
}, Out proto.Message](call func(context.Context, In) (Out, error)) exchange.Responder {
	return func(ctx context.Context, encoded []byte) ([]byte, error) {
		request := In(new(Request))
		if err := proto.Unmarshal(encoded, request); err != nil {
			return nil, err
		}
		response, err := call(ctx, request)
		if err != nil {
			failure := status.Convert(withCode(err))
			return append([]byte{byte(failure.Code())}, failure.Message()...), nil
		}
		return proto.MarshalOptions{}.MarshalAppend([]byte{byte(codes.OK)}, response)
	}
}

// ReadRelayed fills in the response from a gateway's answer, or returns the error that the call ended in there.
func ReadRelayed(gateway string, answer []byte, response proto.Message) error {
	if len(answer) == 0 {
		return errors.New("gateway " + gateway + " gave an empty answer")
	}
	code, rest := codes.Code(answer[0]), answer[1:]
	switch code {
	case codes.OK:
		return proto.Unmarshal(rest, response)
	case codes.InvalidArgument, codes.NotFound, codes.DataLoss:
	default:
		// A caller would take a code such as Unavailable for central's own.
		code = codes.FailedPrecondition
	}
	return status.Error(code, strings.ToValidUTF8(fmt.Sprintf("at gateway %s: %.1000s", gateway, rest), "\uFFFD"))
}
