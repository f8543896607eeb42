package page

import (
	"context"
	"net/http"
	"strings"
)

type signedInKey struct{}

// SignedIn marks a request as a session's, so that its page offers to sign out.
func SignedIn(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), signedInKey{}, true))
}

// IsSignedIn is false for a token that came in a header, which no page can take back.
func (v *visit) IsSignedIn() bool { return v.ctx.Value(signedInKey{}) != nil }

// IsBrowser reports that a request asks for a page to show.
func IsBrowser(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), "text/html") }

// Redirect sends the visitor to a relative address. [http.Redirect] would make it absolute, which is wrong behind a proxy that adds a prefix.
func Redirect(w http.ResponseWriter, address string) {
	w.Header().Set("Location", address)
	w.WriteHeader(http.StatusSeeOther)
}

type signInView struct{ Next, Notice string }

var renderSignIn = renderer[signInView]("signin")

// SignIn asks for a token, and then leads to next, an address from the site's root. It tells nothing of the server.
func SignIn(w http.ResponseWriter, r *http.Request, next, notice string) {
	v := newVisit(r)
	v.Title = "Sign in"
	// To a challenge for Basic, a browser would put its own dialog over the page.
	w.Header().Set("WWW-Authenticate", `Bearer realm="meterd"`)
	renderSignIn(w, http.StatusUnauthorized, v, signInView{next, notice})
}
