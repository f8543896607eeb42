// Package rest serves the gRPC API as JSON over HTTP. Each request becomes a real call, so
// tokens, limits and errors are those of gRPC. scripts/proto generates the routes.
//
// A GET never changes anything. A POST is refused if the browser says that another site sent it, if it is a form, or if a
// browser sends it under a host name that neither a token nor TLS vouches for.
package rest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/meterd/meterd/internal/serve/rest/routes"
)

const (
	// maxBody holds gRPC's largest request in base64.
	maxBody = 3 << 19
	// postsAtOnce bounds the memory that bodies take together.
	postsAtOnce = 4
	// sendTimeout is how long a client may take over one message of a stream.
	sendTimeout = time.Minute
)

// strictQueries is set once, because the library keeps its query parser in a global.
var strictQueries = sync.OnceFunc(func() { runtime.NewServeMux(runtime.SetQueryParameterParser(knownFields{})) })

// Handler serves the routes under /v1/ by calling conn.
func Handler(conn grpc.ClientConnInterface) (http.Handler, error) {
	strictQueries()
	mux := runtime.NewServeMux(
		// EmitUnpopulated would write null for an unset time or message, which the OpenAPI file does not allow.
		runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}}),
		runtime.WithDisablePathLengthFallback(),
		// The library passes Authorization on by itself. No other header means anything to a call.
		runtime.WithIncomingHeaderMatcher(noHeader), runtime.WithOutgoingHeaderMatcher(noHeader),
		runtime.WithRoutingErrorHandler(func(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int) {
			Refuse(w, code, fmt.Sprintf("there is no route %s %.200q; /openapi.json lists them", r.Method, r.URL.Path))
		}),
		// The server's own time limit is for a whole response, and would cut a watch off.
		runtime.WithForwardResponseOption(func(_ context.Context, w http.ResponseWriter, _ proto.Message) error {
			return http.NewResponseController(w).SetWriteDeadline(time.Now().Add(sendTimeout))
		}))
	return checkPosts(mux), routes.Register(context.Background(), mux, failsEarly{conn})
}

func noHeader(string) (string, bool) { return "", false }

// OpenAPI serves the routes' description.
func OpenAPI(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(routes.OpenAPI) // A failure means that the client has left.
}

func checkPosts(next http.Handler) http.HandlerFunc {
	turns := make(chan struct{}, postsAtOnce)
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		switch {
		case r.Method != http.MethodPost:
			next.ServeHTTP(w, r)
		case r.Header.Get("Content-Type") != "" && !strings.HasSuffix(kind, "json"):
			// Any site can have a browser post a form, and an old browser does not say which site that was.
			Refuse(w, http.StatusUnsupportedMediaType, "send JSON, with Content-Type: application/json")
		case r.URL.RawQuery != "":
			// The routes would pass over ?dry_run=true, and make the change.
			Refuse(w, http.StatusBadRequest, "a POST takes its fields in the body, not in the query")
		case r.ContentLength > maxBody:
			Refuse(w, http.StatusRequestEntityTooLarge, "a body may take up to 1.5 MiB; send a larger file with the meterd command, or over gRPC")
		default:
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
				postWhole(w, r, next)
			case <-r.Context().Done():
			}
		}
	}
}

// postWhole reads the body first, so that a stream that is cut short changes nothing.
func postWhole(w http.ResponseWriter, r *http.Request, next http.Handler) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		Refuse(w, http.StatusBadRequest, "the body cannot be read: "+err.Error())
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	next.ServeHTTP(w, r)
}

// Refuse answers with an error in the shape that a failed call has.
func Refuse(w http.ResponseWriter, httpStatus int, message string) {
	code, listed := map[int]codes.Code{
		http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied, http.StatusMisdirectedRequest: codes.PermissionDenied,
		http.StatusNotFound: codes.NotFound, http.StatusMethodNotAllowed: codes.Unimplemented, http.StatusServiceUnavailable: codes.Unavailable,
	}[httpStatus]
	if !listed {
		code = codes.InvalidArgument
	}
	body, _ := protojson.Marshal(status.New(code, strings.ToValidUTF8(message, "?")).Proto()) // Valid text always has an encoding.
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(httpStatus)
	_, _ = w.Write(body) // A failure means that the client has left.
}

// knownFields refuses a query parameter that names no field. The library would pass over it, so a mistyped filter would select everything.
type knownFields struct{}

func (knownFields) Parse(request proto.Message, values url.Values, filter *utilities.DoubleArray) error {
	for key := range values {
		if !hasField(request.ProtoReflect().Descriptor(), strings.Split(key, ".")) {
			return fmt.Errorf("there is no parameter %.100q; /openapi.json lists them", key)
		}
	}
	return new(runtime.DefaultQueryParser).Parse(request, values, filter)
}

func hasField(message protoreflect.MessageDescriptor, path []string) bool {
	if len(path) == 0 || message == nil {
		return len(path) == 0
	}
	field := message.Fields().ByTextName(path[0])
	if field == nil {
		field = message.Fields().ByJSONName(path[0])
	}
	return field != nil && hasField(field.Message(), path[1:])
}
