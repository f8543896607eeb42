package rest

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/meterd/meterd/internal/serve/rest/routes"
)

type schema struct {
	Ref          string `json:"$ref"`
	Type, Format string
	Enum         []string
	Items        *schema
	Properties   map[string]schema
}

type description struct {
	Paths map[string]map[string]struct {
		Responses map[string]struct{ Schema schema }
	}
	Definitions map[string]schema
}

// check is stricter than OpenAPI: it also refuses a field that the file does not list.
func (d description) check(t *testing.T, s schema, value json.RawMessage, place string) {
	if s.Ref != "" {
		s = d.Definitions[strings.TrimPrefix(s.Ref, "#/definitions/")]
	}
	require.NotEqual(t, "null", string(value), place)
	switch s.Type {
	case "object":
		for name, field := range decode[map[string]json.RawMessage](t, value, place) {
			require.Contains(t, s.Properties, name, place)
			d.check(t, s.Properties[name], field, place+"."+name)
		}
	case "array":
		for _, item := range decode[[]json.RawMessage](t, value, place) {
			d.check(t, *s.Items, item, place+"[]")
		}
	case "string":
		text := decode[string](t, value, place)
		if s.Enum != nil {
			require.Contains(t, s.Enum, text, place)
		}
		switch s.Format {
		case "date-time":
			decode[time.Time](t, value, place)
		case "byte":
			decode[[]byte](t, value, place)
		case "int64", "uint64":
			require.Regexp(t, `^-?\d+$`, text, place)
		}
	case "integer":
		decode[int64](t, value, place)
	case "boolean":
		decode[bool](t, value, place)
	default:
		t.Fatalf("%s has the unknown type %q", place, s.Type)
	}
}

func decode[T any](t *testing.T, data []byte, place string) (value T) {
	require.NoError(t, json.Unmarshal(data, &value), place)
	return value
}

// fill sets every field down to a depth, and leaves the messages there empty. A oneof keeps its first field or its last.
func fill(m protoreflect.Message, depth int, firstOfOneof bool) {
	for i := range min(depth, 1) * m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		if oneof := field.ContainingOneof(); firstOfOneof && oneof != nil && m.WhichOneof(oneof) != nil {
			continue
		}
		value := m.NewField(field)
		element := value
		if field.IsList() {
			element = value.List().NewElement()
			value.List().Append(element)
		}
		if field.Message() != nil {
			fill(element.Message(), depth-1, firstOfOneof)
		}
		m.Set(field, value)
	}
}

// serveAnswers serves the routes before a gRPC server that answers any call with a filled reply, or fails, or does both.
func serveAnswers(t *testing.T, reply func(protoreflect.Message), failure error) (site string) {
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		name, _ := grpc.MethodFromServerStream(stream)
		found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(name[1:], "/", ".")))
		if err != nil {
			return err
		}
		if method := found.(protoreflect.MethodDescriptor); reply != nil {
			message := dynamicpb.NewMessage(method.Output())
			reply(message)
			if err := stream.SendMsg(message); err != nil {
				return err
			}
		}
		return failure
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	handler, err := Handler(conn)
	require.NoError(t, err)
	web := httptest.NewServer(handler)
	t.Cleanup(func() { web.Close(); require.NoError(t, conn.Close()); server.Stop() })
	return web.URL
}

// checkEveryRoute calls each, and holds every line of its answer against the OpenAPI file.
func checkEveryRoute(t *testing.T, site, query string, wantStatus ...int) {
	d := decode[description](t, routes.OpenAPI, "the file")
	require.NotEmpty(t, d.Paths)
	for path, methods := range d.Paths {
		for method, operation := range methods {
			request, err := http.NewRequestWithContext(t.Context(), strings.ToUpper(method), site+path+query, strings.NewReader("{}"))
			require.NoError(t, err)
			response, err := http.DefaultClient.Do(request)
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			require.NotEmpty(t, body, path)
			require.Contains(t, wantStatus, response.StatusCode, "%s: %s", path, body)
			promised, listed := operation.Responses[fmt.Sprint(response.StatusCode)]
			if !listed {
				promised = operation.Responses["default"]
			}
			for line := range strings.Lines(string(body)) {
				d.check(t, promised.Schema, json.RawMessage(line), path)
			}
		}
	}
}

func TestEveryReplyIsAsTheOpenAPIFileSays(t *testing.T) {
	for depth := range 8 {
		for _, firstOfOneof := range []bool{true, false} {
			site := serveAnswers(t, func(m protoreflect.Message) { fill(m, depth, firstOfOneof) }, nil)
			checkEveryRoute(t, site, "", http.StatusOK)
		}
	}
}

func TestEveryFailureIsAsTheOpenAPIFileSays(t *testing.T) {
	failure := status.Error(codes.NotFound, "there is none")
	atOnce := serveAnswers(t, nil, failure)
	checkEveryRoute(t, atOnce, "", http.StatusNotFound)
	checkEveryRoute(t, atOnce, "?page_size=many", http.StatusBadRequest, http.StatusNotFound)
	midway := serveAnswers(t, func(protoreflect.Message) {}, failure)
	checkEveryRoute(t, midway, "", http.StatusOK, http.StatusNotFound)
}
