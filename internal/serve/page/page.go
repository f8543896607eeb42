// Package page is the web pages of a gateway and the console of central. They are rendered on the server,
// mostly from the gRPC services' own answers. They change nothing, and load nothing from anywhere else.
package page

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

//go:embed templates static
var files embed.FS

// Server is what the pages ask of a gateway and of central alike.
type Server struct {
	Ledger  pb.LedgerServiceClient
	Gateway pb.GatewayServiceClient
	Alerts  pb.AlertServiceClient
	// Catalog returns the newest catalog, or nil.
	Catalog func() *catalog.Catalog
}

// Calling returns a server whose services are those of a connection.
func Calling(conn grpc.ClientConnInterface) Server {
	return Server{Ledger: pb.NewLedgerServiceClient(conn), Gateway: pb.NewGatewayServiceClient(conn), Alerts: pb.NewAlertServiceClient(conn)}
}

// Site is one server's pages.
type Site struct {
	mux    *http.ServeMux
	scopes map[string]access.Scope
	server Server
	// rating is nil at a gateway.
	rating       Rating
	tabs         []link
	loads        *loads
	histories    *cache[historyKey, history]
	entries      *cache[entriesKey, []*pb.Entry]
	alerts       *cache[alertsOf, []*pb.Alert]
	explanations *cache[string, *pb.ExplainEntryResponse]
}

type link struct{ Text, URL string }

func newSite(server Server, tabs ...link) *Site {
	s := &Site{mux: http.NewServeMux(), scopes: map[string]access.Scope{}, server: server, tabs: append(tabs, link{"Alerts", "alerts"}), loads: newLoads()}
	s.histories = newCache[historyKey, history](s.loads, 16)
	s.entries = newCache[entriesKey, []*pb.Entry](s.loads, 8)
	s.explanations = newCache[string, *pb.ExplainEntryResponse](s.loads, maxExplained)
	s.alerts = newCache[alertsOf, []*pb.Alert](s.loads, 16)
	show(s, "/alerts", access.Customers, "alerts", s.alertsPage)
	show(s, "/usage", access.Customers, "pending", s.lastUsage)
	show(s, "/window", access.Customers, "window", s.window)
	show(s, "/entry", access.Customers, "window", s.entry)
	s.mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		v, _ := s.begin(r) // Without a status, the page only lacks the server's name.
		v.fail(w, http.StatusNotFound, "there is no page at this address")
	})
	return s
}

// Handle serves a path to the callers within a scope. It is the only way to add one.
func (s *Site) Handle(path string, scope access.Scope, handler http.HandlerFunc) {
	s.scopes[path] = scope
	s.mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) {
		if err := access.CallerOf(r.Context()).May(scope); err != nil {
			v, _ := s.begin(r) // Without a status, the page only lacks the server's name.
			v.fail(w, http.StatusForbidden, err.Error())
			return
		}
		handler(w, r)
	})
}

// Scopes returns the scope of each path.
func (s *Site) Scopes() map[string]access.Scope { return s.scopes }

// ServeHTTP serves the caller in the request's context.
func (s *Site) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

// Close ends the work that pages have left running. The stores may close after it.
func (s *Site) Close() { s.loads.stop() }

// Static serves the style and the script, which tell nothing of a server.
func Static() http.Handler { return http.FileServerFS(files) }

// redirect is a view's way to send the visitor to another page.
type redirect string

func (r redirect) Error() string { return "see " + string(r) }

// show serves a template with what view returns, or one of the view's tables as CSV.
func show[T any](s *Site, path string, scope access.Scope, name string, view func(*visit) (T, error)) {
	showWith(s, path, scope, renderer[T](name), view)
}

// showWith is show for a page that has no template here.
func showWith[T any](s *Site, path string, scope access.Scope, render func(http.ResponseWriter, int, *visit, T), view func(*visit) (T, error)) {
	s.Handle(path, scope, func(w http.ResponseWriter, r *http.Request) {
		v, err := s.begin(r)
		var data T
		if err == nil {
			data, err = view(v)
		}
		var elsewhere redirect
		switch {
		case errors.As(err, &elsewhere):
			Redirect(w, string(elsewhere))
		case errors.Is(err, errPending):
			renderPending(w, http.StatusOK, v, struct{}{})
		case errors.Is(err, access.ErrNotAllowed):
			v.fail(w, http.StatusForbidden, err.Error())
		case errors.Is(err, books.ErrInvalid), status.Code(err) == codes.InvalidArgument:
			v.fail(w, http.StatusBadRequest, causeOf(err))
		case errors.Is(err, books.ErrNotFound), status.Code(err) == codes.NotFound:
			v.fail(w, http.StatusNotFound, causeOf(err))
		case err != nil:
			v.fail(w, http.StatusServiceUnavailable, causeOf(err))
		case v.query.Has("csv"):
			v.download(w)
		default:
			render(w, http.StatusOK, v, data)
		}
	})
}

// causeOf leaves out the kind of an error, which the page's heading says.
func causeOf(err error) string {
	cause := status.Convert(err).Message()
	for _, kind := range []error{books.ErrInvalid, books.ErrNotFound} {
		cause = strings.TrimPrefix(cause, kind.Error()+": ")
	}
	return cause
}

var (
	renderPending = renderer[struct{}]("pending")
	renderFailure = renderer[string]("failure")
)

func renderer[T any](name string) func(w http.ResponseWriter, status int, v *visit, data T) {
	// Parsing waits for the first visit, since most gateways never have one.
	parsed := sync.OnceValue(func() *template.Template {
		return template.Must(template.New("frame.html").Funcs(words).ParseFS(files, "templates/frame.html", "templates/parts.html", "templates/"+name+".html"))
	})
	return func(w http.ResponseWriter, status int, v *visit, data T) {
		var page bytes.Buffer
		err := parsed().Execute(&page, struct {
			*visit
			Code int
			Data T
		}{v, status, data})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		send(w, status, "default-src 'self'", page.Bytes())
	}
}

// send writes a page, which may load only from some sources.
func send(w http.ResponseWriter, status int, sources string, page []byte) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", sources+"; base-uri 'none'; form-action 'self'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(page) // A failure means that the reader has left.
}

// Refuse says why a request gets no page. It tells nothing of the server.
func Refuse(w http.ResponseWriter, r *http.Request, status int, cause string) {
	newVisit(r).fail(w, status, cause)
}

var failureTitles = map[int]string{
	http.StatusBadRequest:         "This address has a mistake in it",
	http.StatusUnauthorized:       "This needs a token",
	http.StatusNotFound:           "Nothing here",
	http.StatusServiceUnavailable: "No answer just now",
}

func (v *visit) fail(w http.ResponseWriter, status int, cause string) {
	v.Title = cmp.Or(failureTitles[status], "Not allowed")
	renderFailure(w, status, v, cause)
}
