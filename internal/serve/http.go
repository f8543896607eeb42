package serve

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"

	"github.com/meterd/meterd/internal/serve/access"
)

// route serves the probes to anyone, and the site, once there is one, to those who may read.
func (f *Front) route(probes Probes, site http.Handler) {
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", probe(probes.Ready))
	mux.Handle("GET /healthz", probe(probes.Healthy))
	if site == nil {
		site = probe(probes.Ready)
	}
	mux.Handle("GET /", f.guard(false, f.whileOpen(site)))
	if f.config.HTTPDebug {
		// The command line is left out: it may hold a URL with a password.
		mux.Handle("GET /debug/pprof/", f.guard(true, http.HandlerFunc(pprof.Index)))
		mux.Handle("GET /debug/pprof/profile", f.guard(true, http.HandlerFunc(pprof.Profile)))
		mux.Handle("GET /debug/pprof/trace", f.guard(true, http.HandlerFunc(pprof.Trace)))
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
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		defer f.reading.RUnlock()
		next.ServeHTTP(w, r)
	}
}

// guard takes a token as a bearer's or, so that a browser can ask for it, as a password.
func (f *Front) guard(needsAdmin bool, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, token, basic := r.BasicAuth()
		if !basic {
			token = bearer(r.Header.Get("Authorization"))
		}
		switch err := f.Tokens.Allow(token, needsAdmin); {
		case errors.Is(err, access.ErrNotAdmin):
			http.Error(w, err.Error(), http.StatusForbidden)
		case err != nil:
			w.Header().Set("WWW-Authenticate", `Basic realm="meterd: any name, and a token as the password"`)
			http.Error(w, err.Error(), http.StatusUnauthorized)
		case !f.Tokens.Required() && r.TLS == nil && !f.config.AllowUnauthenticated && !namesThisMachine(r.Host):
			// A web page could otherwise read it, by pointing a name of its own at loopback.
			http.Error(w, "without tokens, this server answers only as localhost or by its address", http.StatusMisdirectedRequest)
		default:
			next.ServeHTTP(w, r)
		}
	}
}

func namesThisMachine(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || name == ""
}
