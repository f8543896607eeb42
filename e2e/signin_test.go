package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// signIn opens an address that asks for a token, and gives it one.
func signIn(b *testenv.Browser, address, token string) {
	b.Open(address)
	b.Press("[name=token]")
	b.Release()
	b.Type(token)
	b.Follow("#sign-in button")
}

// behindAProxy returns an address at which a proxy serves a site under a prefix.
func behindAProxy(t *testing.T, site string, transport http.RoundTripper) string {
	target, err := url.Parse(site)
	require.NoError(t, err)
	proxy := httptest.NewServer(http.StripPrefix("/behind/a/proxy", &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}))
	t.Cleanup(proxy.Close)
	return proxy.URL + "/behind/a/proxy/"
}

func TestSigningInOverTLS(t *testing.T) {
	t.Parallel()
	b, ca, admin := testenv.StartBrowser(t), testenv.NewCA(t), testenv.WriteFile(t, "token", "s3cret")
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("api"), "--api-token-file", admin)...)
	central.Launch()
	central.AwaitLog("central started")
	calling := func(args ...string) []string {
		return append(args, "--addr", central.GRPC, "--tls-ca", ca.Cert, "--token-file", admin)
	}
	reader, _ := issue(t, calling("token", "add", "reader")...)
	secure, err := config.Security{CA: ca.Cert}.ClientTLS()
	require.NoError(t, err)
	site, transport := "https://"+central.HTTP+"/", &http.Transport{TLSClientConfig: secure}
	send := func(method, path, body string, headers ...string) (int, http.Header) {
		r, err := http.NewRequestWithContext(t.Context(), method, site+path, strings.NewReader(body))
		require.NoError(t, err)
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		for i := 0; i < len(headers); i += 2 {
			r.Header.Set(headers[i], headers[i+1])
		}
		resp, err := transport.RoundTrip(r)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		return resp.StatusCode, resp.Header
	}
	expect := func(want int, method, path, body string, headers ...string) {
		t.Helper()
		got, _ := send(method, path, body, headers...)
		require.Equal(t, want, got, "%s %s", method, path)
	}

	t.Log("a wrong token asks again, and the right one leads to the address that was asked for")
	signIn(b, site+"devices?month=2025-03", "guess")
	b.Await("[role=alert]", "That token is wrong")
	look(t, b, "sign-in")
	b.Type(" " + reader + " " + testenv.Enter)
	b.Await("h1", "March 2025")
	require.Empty(t, b.Eval("document.cookie"))
	look(t, b, "signed-in")

	t.Log("Back shows the picker's own month")
	b.Eval("document.querySelector('.picker [name=month]').value = '2024-01'")
	b.Follow(".picker button")
	b.Eval("history.back()")
	b.Await("h1", "March 2025")
	require.Equal(t, "2025-03", b.Eval("document.querySelector('.picker [name=month]').value"))

	t.Log("revoking the token takes the figures off an open page")
	testenv.Run(t, calling("token", "revoke", "reader")...)
	b.Await("main", "Your session has ended")
	require.NotContains(t, b.Text("body"), "March 2025")

	t.Log("a token in the address signs in, and signing out lasts")
	b.Open("https://any:s3cret@" + central.HTTP + "/gateways")
	b.Await("h1", "Gateways")
	b.Follow("#sign-out button")
	b.Open(site + "gateways")
	require.Equal(t, "Sign in", b.Text("h1"))

	t.Log("so it is under a proxy's prefix")
	proxied := behindAProxy(t, site, transport)
	signIn(b, proxied+"gateways", "s3cret")
	b.Await("h1", "Gateways")
	b.Follow("#sign-out button")
	require.Equal(t, proxied+"sign-in", b.Eval("location.href"))

	t.Log("a session only reads pages, and no other site begins or ends one")
	_, answer := send("POST", "sign-in", "token=s3cret&next=//other.example")
	require.Equal(t, ".///other.example", answer.Get("Location"))
	cookie, attributes, _ := strings.Cut(answer.Get("Set-Cookie"), "; ")
	require.Equal(t, "HttpOnly; Secure; SameSite=Lax", attributes)
	require.NotContains(t, cookie, "s3cret")
	expect(http.StatusUnauthorized, "POST", "v1/credit", creditPump, "Cookie", cookie, "Content-Type", "application/json")
	expect(http.StatusUnauthorized, "GET", "v1/credentials", "", "Cookie", cookie)
	for _, path := range []string{"sign-in", "sign-out"} {
		expect(http.StatusForbidden, "POST", path, "token=s3cret", "Cookie", cookie, "Origin", "https://other.example", "Sec-Fetch-Site", "cross-site")
	}
	send("GET", "sign-out", "", "Cookie", cookie)
	expect(http.StatusOK, "GET", "gateways", "", "Cookie", cookie)
	expect(http.StatusSeeOther, "POST", "sign-out", "", "Cookie", cookie)
	expect(http.StatusUnauthorized, "GET", "gateways", "", "Cookie", cookie)

	t.Log("a program is still asked for a password")
	_, answer = send("GET", "gateways", "")
	require.Contains(t, answer.Get("WWW-Authenticate"), "Basic")
}
