package e2e

import (
	"encoding/json"
	"html"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/page"
	"github.com/meterd/meterd/internal/serve/rest/routes"
	"github.com/meterd/meterd/internal/serve/scope"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// hidden matches the names, prices and bytes that are not acme's.
var hidden = regexp.MustCompile(`(?i).{0,60}(hidden[- ](co|1|idle|plan|default|stray|live|depot|pier|rivals|outage|refund)|7\.77 GB|7,?770,?000,?000|777\.77|0\.0777).{0,60}`)

// leak returns something hidden in an answer, or nothing. What the question itself named may come back.
func leak(question url.Values, answer string) string {
	for _, values := range question {
		if hidden.MatchString(values[0]) {
			answer = strings.ReplaceAll(answer, values[0], "")
		}
	}
	return hidden.FindString(answer)
}

// questions returns every mix of the values that are listed for a message's fields, by their names. A bool is both off and on.
func questions(message protoreflect.MessageDescriptor, prefix string, values map[string][]string, mixes []url.Values) []url.Values {
	for i := range message.Fields().Len() {
		field := message.Fields().Get(i)
		name, choices := prefix+field.TextName(), values[field.TextName()]
		if field.Kind() == protoreflect.BoolKind {
			choices = []string{"true"}
		} else if inner := field.Message(); inner != nil && inner.ParentFile().Package() == "meterd.v1" {
			mixes = questions(inner, name+".", values, mixes)
		}
		for _, mix := range slices.Clone(mixes) {
			for _, choice := range choices {
				mixes = append(mixes, maps.Clone(mix))
				mixes[len(mixes)-1].Set(name, choice)
			}
		}
	}
	return mixes
}

// call makes a call of any kind, and returns its first answer as JSON, or its error's text.
func call(t *testing.T, conn *client.Client, name string, method protoreflect.MethodDescriptor, question url.Values) (codes.Code, string) {
	request, response := dynamicpb.NewMessage(method.Input()), dynamicpb.NewMessage(method.Output())
	require.NoError(t, new(runtime.DefaultQueryParser).Parse(request, question, &utilities.DoubleArray{}))
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: method.IsStreamingServer()}, name)
	require.NoError(t, err)
	_ = stream.SendMsg(request) // RecvMsg gives the cause of a failure.
	if err := stream.RecvMsg(response); err != nil {
		return status.Code(err), err.Error()
	}
	return codes.OK, protojson.Format(response)
}

// walkCalls makes every method's call, over gRPC and by its JSON route.
func (c sharedCentral) walkCalls(t *testing.T) {
	admin, acme := c.dial(c.admin), c.dial(c.acme)
	values := map[string][]string{
		"device_id": {"moved", "hidden-1"}, "customer_id": {"", "acme", "hidden-co"}, "gateway_id": {"hidden-live"},
		"month": {"2025-02", "2025-03"}, "id": {"hidden-live.1.999"},
	}
	entries, err := admin.ListEntries(t.Context(), &pb.ListEntriesRequest{})
	require.NoError(t, err)
	for _, e := range entries.GetEntries() {
		values["id"] = append(values["id"], e.GetId())
	}
	var described struct {
		Paths map[string]map[string]struct{ OperationID string }
	}
	require.NoError(t, json.Unmarshal(routes.OpenAPI, &described))
	for path, verbs := range described.Paths {
		for verb, route := range verbs {
			service, short, _ := strings.Cut(route.OperationID, "_")
			found, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("meterd.v1." + service + "." + short))
			require.NoError(t, err)
			name, method := "/meterd.v1."+service+"/"+short, found.(protoreflect.MethodDescriptor)
			require.NotZero(t, scope.Of(name), "%s states no scope; list it in internal/serve/scope/methods.go", name)
			if scope.Of(name) != access.Customers {
				code, _ := call(t, acme, name, method, nil)
				require.Equal(t, codes.PermissionDenied, code, name)
				body := map[string]string{"post": "{}"}[verb]
				jsonCaller{t, http.DefaultClient, "http://" + c.HTTP}.expect(http.StatusForbidden, "only that customer's", path, body, "Authorization", "Bearer "+c.acme)
				continue
			}
			require.Equal(t, "get", verb, "%s is open to customers, so it must change nothing", name)
			answered, adminSaw := false, method.Input().Fields().Len() == 0
			for _, question := range questions(method.Input(), "", values, []url.Values{{}}) {
				_, whole := call(t, admin, name, method, question)
				code, own := call(t, acme, name, method, question)
				_, asJSON := c.getAs(t, c.acme, path+"?"+question.Encode())
				require.Empty(t, leak(question, own+asJSON), "%s?%s", path, question.Encode())
				require.NotEqual(t, codes.Internal, code, "%s?%s", path, question.Encode())
				answered, adminSaw = answered || code == codes.OK, adminSaw || leak(question, whole) != ""
			}
			require.True(t, answered && adminSaw, "the walk's values prove nothing of %s", name)
		}
	}
}

var (
	href = regexp.MustCompile(`href="([^"#]*)`)
	// elsewhen matches the links that step through the calendar, and would never end.
	elsewhen = regexp.MustCompile(`(?i)the (day|month) (before|after)`)
)

// walkPages asks for every page, and for all that any page links to: as an admin, which fills the caches, and then as acme.
func (c sharedCentral) walkPages(t *testing.T) {
	site := page.ForCentral(page.Central{})
	defer site.Close()
	scopes := site.Scopes()
	scopes["/metrics"], scopes["/debug/pprof/"], scopes["/openapi.json"] = access.Readers, access.Admins, access.Customers
	var queue []string
	for path, stated := range scopes {
		require.NotZero(t, stated, "%s states no scope", path)
		path = strings.TrimSuffix(path, "{$}")
		queue = append(queue, path, path+"?month=2025-02&q=e", path+"?month=2025-03&q=hid", path+"?month=2025-02&q=2025-02-000", path+"?id=hidden-live.1.1&q=hidden-depot.1.1")
	}
	seen, adminSaw := map[string]bool{}, map[string]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		address, err := url.Parse(queue[0])
		require.NoError(t, err)
		if seen[queue[0]] || strings.HasPrefix(address.Path, "/static/") {
			continue
		}
		seen[queue[0]] = true
		require.Less(t, len(seen), 2000, "the links may never end: %s", queue[0])
		_, whole := c.getAs(t, c.admin, queue[0])
		code, own := c.getAs(t, c.acme, queue[0])
		assert.Empty(t, leak(address.Query(), own), queue[0])
		assert.Less(t, code, http.StatusInternalServerError, queue[0])
		assert.NotContains(t, own, "cannot be read", queue[0])
		if scopes[address.Path] > access.Customers {
			require.Equal(t, http.StatusForbidden, code, queue[0])
			if address.Path == "/debug/pprof/" {
				continue
			}
		}
		adminSaw[address.Path] = adminSaw[address.Path] || leak(address.Query(), whole) != ""
		for line := range strings.Lines(whole + own) {
			for _, link := range href.FindAllStringSubmatch(line, -1) {
				if next, err := address.Parse(html.UnescapeString(link[1])); err == nil && !elsewhen.MatchString(line) {
					queue = append(queue, next.RequestURI())
				}
			}
		}
	}
	t.Log("addresses:", len(seen))
	for path := range site.Scopes() {
		if path != "/openapi.json" && path != "/debug/pprof/" {
			assert.True(t, adminSaw[strings.TrimSuffix(path, "{$}")], "the walk proves nothing of %s", path)
		}
	}
}
