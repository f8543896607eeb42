package natsd

import (
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A line is cut to longestLine characters, and any quoted text in it to longestQuote.
	longestLine, longestQuote = 400, 80
	// mostKinds bounds the kinds of line that are thinned apart. Any further ones share an allowance.
	mostKinds = 32
)

var (
	// aboutClient starts a line about one connection. The rest may hold text that the client chose.
	aboutClient = regexp.MustCompile(`^\S+ - [cm]id:\d+ - `)
	quoted      = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	number      = regexp.MustCompile(`\d+`)
)

// relay passes the server's trouble to our log. A client can cause any amount of it, so each kind of line
// is thinned, and apart from the others: one device's retries must not hide why another is refused.
type relay struct {
	logger     *slog.Logger
	fatal      atomic.Pointer[string]
	outOfSpace atomic.Bool

	mu    sync.Mutex
	kinds map[string]*rate.Sometimes
}

func (r *relay) Fatalf(format string, args ...any) { r.fatal.Store(new(fmt.Sprintf(format, args...))) }
func (r *relay) Errorf(format string, args ...any) { r.Warnf(format, args...) }
func (*relay) Noticef(string, ...any)              {}
func (*relay) Debugf(string, ...any)               {}
func (*relay) Tracef(string, ...any)               {}

func (r *relay) Warnf(format string, args ...any) {
	text := format // The server passes a client's error as the format, with any % that the client sent.
	if len(args) > 0 {
		text = fmt.Sprintf(format, args...)
	}
	// The server quotes what a client chose, so that cannot pass for trouble of the server's own.
	unquoted := quoted.ReplaceAllString(text, "")
	if strings.Contains(unquoted, syscall.ENOSPC.Error()) || strings.Contains(unquoted, "will be DISABLED") {
		r.outOfSpace.Store(true)
	}
	message := "embedded server"
	if aboutClient.MatchString(text) {
		message = "the embedded server refused or cut off a client"
	}
	kind := strings.TrimLeft(aboutClient.ReplaceAllString(unquoted, ""), " -")
	r.allowance(number.ReplaceAllString(kind, "")).Do(func() { r.logger.Warn(message, "says", shorten(text)) })
}

func (r *relay) allowance(kind string) *rate.Sometimes {
	r.mu.Lock()
	defer r.mu.Unlock()
	kind = fmt.Sprintf("%.60s", kind)
	if r.kinds[kind] == nil && len(r.kinds) >= mostKinds {
		kind = ""
	}
	if r.kinds[kind] == nil {
		r.kinds[kind] = &rate.Sometimes{First: 3, Interval: time.Minute}
	}
	return r.kinds[kind]
}

// shorten cuts quoted text first, since the cause comes after a client's id.
func shorten(text string) string {
	text = quoted.ReplaceAllStringFunc(text, func(quote string) string {
		if len(quote) <= longestQuote {
			return quote
		}
		return fmt.Sprintf(`%.*s…"`, longestQuote, quote)
	})
	return fmt.Sprintf("%.*s", longestLine, text)
}
