package e2e

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// jsonCaller calls the routes of one server. Headers are pairs of a name and a value.
type jsonCaller struct {
	t      *testing.T
	client *http.Client
	site   string
}

// expect sends a GET, or a POST if there is a body, and returns the answer.
func (c jsonCaller) expect(status int, says, path, body string, headers ...string) string {
	c.t.Helper()
	code, answer := get(c.t, c.client, c.site+path, func(r *http.Request) {
		if body != "" {
			posted, err := http.NewRequestWithContext(r.Context(), http.MethodPost, r.URL.String(), strings.NewReader(body))
			require.NoError(c.t, err)
			*r = *posted
			r.Header.Set("Content-Type", "application/json")
		}
		for i := 0; i < len(headers); i += 2 {
			r.Header.Set(headers[i], headers[i+1])
		}
		r.Host = r.Header.Get("Host")
	})
	require.Equal(c.t, status, code, answer)
	var compact bytes.Buffer
	require.NoError(c.t, json.Compact(&compact, []byte(answer)), answer)
	require.Contains(c.t, compact.String(), says)
	return answer
}

const creditPump = `{"device_id":"pump","from":"2020-01-01T00:00:00Z","to":"2100-01-01T00:00:00Z","force":true,"reason":"goodwill"}`

// requireNoSiteCanCredit sends what a browser would for a page on another site, with what the browser holds for this one.
func (c jsonCaller) requireNoSiteCanCredit(held ...string) {
	c.t.Helper()
	try := func(status int, headers ...string) {
		c.expect(status, "message", "/v1/credit", creditPump, append(headers, held...)...)
	}
	try(http.StatusForbidden, "Origin", "https://other.example", "Sec-Fetch-Site", "cross-site")
	try(http.StatusForbidden, "Origin", "http://127.0.0.1:1", "Sec-Fetch-Site", "same-site")
	try(http.StatusForbidden, "Origin", "null")
	try(http.StatusUnsupportedMediaType, "Content-Type", "text/plain")
	c.expect(http.StatusMethodNotAllowed, "no route", "/v1/credit?device_id=pump", "", append(held, "X-HTTP-Method-Override", "POST")...)
	c.expect(http.StatusOK, `"amount":"0.50"`, "/v1/totals", "", held...)
}

func TestJSONOverHTTP(t *testing.T) {
	t.Parallel()
	// This setting lets any name read, as a rebound one then can.
	g := testenv.NewGateway(t, "--allow-unauthenticated").Start()
	billOnce(g, "pump")
	api := jsonCaller{t, http.DefaultClient, "http://" + g.HTTP}
	api.expect(http.StatusOK, `"up_bytes":"150000000"`, "/v1/entries?filter.device_id=pump&filter.from=2020-01-01T00:00:00Z", "")
	api.expect(http.StatusOK, `"entries":[]`, "/v1/entries?filter.device_id=other", "")
	api.expect(http.StatusBadRequest, `no parameter \"filter.device\"`, "/v1/entries?filter.device=other", "")
	api.expect(http.StatusBadRequest, "page_size is negative", "/v1/entries?page_size=-1", "")
	api.expect(http.StatusBadRequest, "unknown field", "/v1/credit", strings.Replace(creditPump, "{", `{"dryrun":true,`, 1))
	api.expect(http.StatusBadRequest, "in the body", "/v1/credit?dry_run=true", creditPump)
	api.expect(http.StatusRequestEntityTooLarge, "1.5 MiB", "/v1/credit", strings.Repeat(" ", 3<<19+1), "Expect", "100-continue")
	api.expect(http.StatusNotFound, "openapi.json", "/v1/nothing", "")
	api.expect(http.StatusNotImplemented, "InvoiceService", "/v1/invoices", "")

	api.requireNoSiteCanCredit()
	rebound := []string{"Host", "rebound.example", "Origin", "http://rebound.example", "Sec-Fetch-Site", "same-origin"}
	api.expect(http.StatusForbidden, "another site", "/v1/credit", creditPump, rebound...)

	admin, adminFile := issue(t, "token", "add", "root", "--admin", "--addr", g.GRPC)
	reader, _ := issue(t, "token", "add", "reader", "--addr", g.GRPC, "--token-file", adminFile)
	asPassword := "Basic " + base64.StdEncoding.EncodeToString([]byte("any:"+admin))
	api.expect(http.StatusUnauthorized, "needs a token", "/v1/entries", "")
	api.expect(http.StatusUnauthorized, "needs a token", "/v1/credit", creditPump, rebound...)
	api.expect(http.StatusForbidden, "admin token", "/v1/credit", creditPump, "Authorization", "Bearer "+reader)
	api.expect(http.StatusForbidden, "admin token", "/v1/credentials?kind=CREDENTIAL_KIND_TOKEN", "", "Authorization", "Bearer "+reader)
	api.requireNoSiteCanCredit("Authorization", asPassword)

	watch, err := http.NewRequestWithContext(t.Context(), http.MethodGet, api.site+"/v1/watch_entries?only_new=true", nil)
	require.NoError(t, err)
	watch.Header.Set("Authorization", "Bearer "+reader)
	stream, err := http.DefaultClient.Do(watch)
	require.NoError(t, err)
	defer func() { require.NoError(t, stream.Body.Close()) }()
	api.expect(http.StatusOK, `"amount":"-0.50"`, "/v1/credit", creditPump, "Authorization", asPassword)
	lines := bufio.NewScanner(stream.Body)
	require.True(t, lines.Scan(), "the first line holds only a cursor")
	require.True(t, lines.Scan())
	require.Contains(t, lines.Text(), "goodwill")
	g.Stop() // The watch is still open.
}

func TestEveryMethodHasARouteOverTLS(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	operator := ca.Issue("operator", year)
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("api"), "--api-ca", ca.Cert)...)
	central.Launch()
	central.AwaitLog("central started")
	secure, err := config.Security{CA: ca.Cert, Cert: operator.Cert, Key: operator.Key}.ClientTLS()
	require.NoError(t, err)
	api := jsonCaller{t, &http.Client{Transport: &http.Transport{TLSClientConfig: secure}}, "https://" + central.HTTP}
	api.expect(http.StatusOK, "APPLY_OUTCOME_APPLIED", "/v1/apply_catalog", `{"toml":"`+base64.StdEncoding.EncodeToString([]byte(consoleCatalog))+`"}`)
	api.expect(http.StatusOK, `"time_zone":"Asia/Shanghai"`, "/v1/invoices?month=2025-03&customer_id=cold", "")

	described := api.expect(http.StatusOK, `"name":"filter.device_id"`, "/openapi.json", "")
	protoregistry.GlobalFiles.RangeFilesByPackage("meterd.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				operation := string(service.Name() + "_" + service.Methods().Get(j).Name())
				require.True(t, strings.Contains(described, `"`+operation+`"`), "%s has no route; run make proto", operation)
			}
		}
		return true
	})
}
