package serve

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/page"
)

var errNoToken = errors.New("this server needs a token, as a bearer token or as the password")

// sessionCookie has the port in its name, or a gateway and a central on one host would sign each other's visitors out.
// It has no path, so that it belongs to whatever prefix a proxy adds.
func sessionCookie(r *http.Request, id string) *http.Cookie {
	// Behind a proxy that ends TLS, only the origin tells of it.
	overTLS := r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://")
	return &http.Cookie{Name: "meterd" + (&url.URL{Host: r.Host}).Port(), Value: id, HttpOnly: true, Secure: overTLS, SameSite: http.SameSiteLaxMode}
}

// sessionID is empty if the request names no session.
func sessionID(r *http.Request) string {
	if cookie, err := r.Cookie(sessionCookie(r, "").Name); err == nil {
		return cookie.Value
	}
	return ""
}

// withSession gives a request the token of its session. Only routes that change nothing may have it.
func (f *Front) withSession(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if token, isOpen := f.sessions.use(sessionID(r)); isOpen {
			r = page.SignedIn(r)
			r.Header.Set("Authorization", "Bearer "+token)
		}
		next.ServeHTTP(w, r)
	}
}

// challenge asks for a token: of a browser with the sign-in page, and of any other client as a password.
func challenge(w http.ResponseWriter, r *http.Request, cause error) {
	hadSession := sessionID(r) != ""
	if !isAPI(r) && (hadSession || page.IsBrowser(r)) {
		var notice string
		if hadSession {
			notice = "Your session has ended. Its token was revoked, it lay idle, or the server restarted."
		}
		page.SignIn(w, r, strings.TrimPrefix(r.URL.RequestURI(), "/"), notice)
		return
	}
	if errors.Is(cause, access.ErrNoToken) {
		cause = errNoToken
	}
	w.Header().Set("WWW-Authenticate", `Basic realm="meterd: any name, and a token as the password"`)
	refuse(w, r, http.StatusUnauthorized, cause.Error())
}

// signInPage is also for a visitor who is signed in, and wants to use another token.
func (f *Front) signInPage(w http.ResponseWriter, r *http.Request) {
	if !f.Tokens.Required() {
		page.Redirect(w, "./")
		return
	}
	page.SignIn(w, r, "", "")
}

func (f *Front) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 4*maxHeader)
	token, next := strings.TrimSpace(r.PostFormValue("token")), r.PostFormValue("next")
	if _, err := f.Tokens.Identify(token); err != nil {
		page.SignIn(w, r, next, "That token is wrong, or has been revoked.")
		return
	}
	if f.Tokens.Required() {
		f.sessions.end(sessionID(r))
		http.SetCookie(w, sessionCookie(r, f.sessions.begin(token)))
	}
	page.Redirect(w, "./"+next) // Whatever follows that prefix is an address on this host.
}

func (f *Front) signOut(w http.ResponseWriter, r *http.Request) {
	f.sessions.end(sessionID(r))
	cookie := sessionCookie(r, "")
	cookie.MaxAge = -1
	http.SetCookie(w, cookie)
	page.Redirect(w, "sign-in")
}
