// Package page is the web page of a gateway and of central. It is rendered on the server from the
// gRPC services' own answers, changes nothing, and loads nothing from anywhere else.
package page

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
)

//go:embed templates static
var files embed.FS

// frame is what every view shows around its own data.
type frame struct {
	Name, Role, Version string
	// State is the task's. Problems is empty when all is well.
	State    string
	Problems []string
}

func newMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("GET /static/{file}", http.FileServerFS(files))
	return mux
}

// show renders a template with what view returns.
func show[T any](name string, view func(*http.Request) (T, error)) http.HandlerFunc {
	// Parsing waits for the first visit, since most gateways never have one.
	parsed := sync.OnceValue(func() *template.Template {
		return template.Must(template.New("frame.html").Funcs(words).ParseFS(files, "templates/frame.html", "templates/"+name+".html"))
	})
	return func(w http.ResponseWriter, r *http.Request) {
		var page bytes.Buffer
		data, err := view(r)
		if err == nil {
			err = parsed().Execute(&page, data)
		}
		switch {
		case errors.Is(err, books.ErrInvalid) || errors.Is(err, books.ErrNotFound):
			http.Error(w, err.Error(), http.StatusNotFound)
		case err != nil:
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; frame-ancestors 'none'")
			w.Header().Set("Cache-Control", "no-store")
			_, _ = page.WriteTo(w) // The reader has left.
		}
	}
}

// cached keeps a costly answer for long enough that a page left open takes at most 2% of a core.
type cached[T any] struct {
	mu    sync.Mutex
	value T
	until time.Time
}

func (c *cached[T]) get(load func() (T, error)) (_ T, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if began := time.Now(); began.After(c.until) {
		if c.value, err = load(); err == nil {
			c.until = began.Add(50 * time.Since(began))
		}
	}
	return c.value, err
}
