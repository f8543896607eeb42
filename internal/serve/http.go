package serve

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"strings"

	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/page"
	"github.com/meterd/meterd/internal/serve/rest"
)

var crossOrigin = http.NewCrossOriginProtection()

// route serves the probes, the pages' style and the sign-in to anyone. The site and the JSON API, once there is a site, need a token.
// Each page and each gRPC method then has a scope of its own.
func (f *Front) route(probes Probes, site http.Handler) {
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", probe(probes.Ready))
	mux.Handle("GET /healthz", probe(probes.Healthy))
	mux.Handle("GET /static/{file}", page.Static())
	mux.Handle("GET /sign-in", f.guard(access.Anyone, http.HandlerFunc(f.signInPage)))
	mux.Handle("POST /sign-in", f.guard(access.Anyone, http.HandlerFunc(f.signIn)))
	mux.Handle("POST /sign-out", f.guard(access.Anyone, http.HandlerFunc(f.signOut)))
	json := f.json
	if site == nil {
		site = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { refuse(w, r, http.StatusServiceUnavailable, "starting") })
		json = site
	}
	mux.Handle("GET /", f.withSession(f.guard(access.Customers, f.whileOpen(site))))
	mux.Handle("GET /openapi.json", f.withSession(f.guard(access.Customers, http.HandlerFunc(rest.OpenAPI))))
	mux.Handle("GET /v1/", f.guard(access.Customers, json))
	mux.Handle("POST /v1/", f.guard(access.Customers, json))
	if f.config.HTTPDebug {
		// The command line is left out: it may hold a URL with a password.
		mux.Handle("GET /debug/pprof/", f.guard(access.Admins, http.HandlerFunc(pprof.Index)))
		mux.Handle("GET /debug/pprof/profile", f.guard(access.Admins, http.HandlerFunc(pprof.Profile)))
		mux.Handle("GET /debug/pprof/trace", f.guard(access.Admins, http.HandlerFunc(pprof.Trace)))
	}
	f.routes.Store(mux)
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if problem := check(); problem != nil {
			http.Error(w, problem.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

func (f *Front) whileOpen(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !f.reading.TryRLock() {
			refuse(w, r, http.StatusServiceUnavailable, "stopping")
			return
		}
		defer f.reading.RUnlock()
		next.ServeHTTP(w, r)
	}
}

// guard takes a token as a bearer's or as a password.
func (f *Front) guard(scope access.Scope, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, password, basic := r.BasicAuth(); basic {
			r.Header.Set("Authorization", "Bearer "+password)
		}
		caller, err := f.Tokens.Admit(bearer(r.Header.Get("Authorization")), scope)
		// Any site can point a name of its own at this machine, and is then the same origin to a browser.
		// The browser has no token for that name, and no certificate is valid for it.
		mayBeRebound := !f.Tokens.Required() && r.TLS == nil && !namesThisMachine(r.Host)
		browserWrites := r.Method != http.MethodGet && r.Method != http.MethodHead && r.Header.Get("Origin") != ""
		switch {
		case crossOrigin.Check(r) != nil, mayBeRebound && browserWrites:
			refuse(w, r, http.StatusForbidden, "a page on another site may change nothing here")
		case errors.Is(err, access.ErrNotAllowed):
			refuse(w, r, http.StatusForbidden, err.Error())
		case err != nil:
			challenge(w, r, err)
		case mayBeRebound && !f.config.AllowUnauthenticated:
			refuse(w, r, http.StatusMisdirectedRequest, "without tokens, this server answers only as localhost or by its address")
		default:
			next.ServeHTTP(w, r.WithContext(access.WithCaller(r.Context(), caller)))
		}
	}
}

// refuse answers in the form that the caller reads: JSON, a page, or a line of text.
func refuse(w http.ResponseWriter, r *http.Request, status int, cause string) {
	if isAPI(r) {
		rest.Refuse(w, status, cause)
	} else {
		page.Refuse(w, r, status, cause)
	}
}

func isAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/v1/") }

func namesThisMachine(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || name == ""
}
