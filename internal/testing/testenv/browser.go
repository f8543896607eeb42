package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Browser is a headless Chromium, driven through WebDriver.
type Browser struct {
	t       testing.TB
	session string
}

// StartBrowser starts one.
func StartBrowser(t testing.TB) *Browser {
	t.Helper()
	addr := Addr(t)
	_, port, _ := strings.Cut(addr, ":")
	driver := NewDaemon(t, Program(t, "chromedriver"), "--port="+port)
	driver.Launch()
	driver.AwaitPort(addr)
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync", "--hide-scrollbars"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // Chromium does not start as root without it.
	}
	b := &Browser{t, "http://" + addr + "/session"}
	options := fmt.Sprintf(`{"capabilities":{"alwaysMatch":{"goog:chromeOptions":{"args":%s}}}}`, quote(args))
	b.session += "/" + command[struct{ SessionID string }](b, http.MethodPost, "", options).SessionID
	t.Cleanup(func() { command[json.RawMessage](b, http.MethodDelete, "", "") })
	return b
}

func quote[T string | []string](value T) []byte {
	data, _ := json.Marshal(value) // Any string has an encoding.
	return data
}

func command[T any](b *Browser, method, path, body string) T {
	b.t.Helper()
	req, err := http.NewRequest(method, b.session+path, strings.NewReader(body))
	require.NoError(b.t, err)
	resp, err := (&http.Client{Timeout: Patience}).Do(req)
	require.NoError(b.t, err)
	var text bytes.Buffer
	_, err = text.ReadFrom(resp.Body)
	require.NoError(b.t, err)
	require.NoError(b.t, resp.Body.Close())
	require.Equal(b.t, http.StatusOK, resp.StatusCode, text.String())
	var answer struct{ Value T }
	require.NoError(b.t, json.Unmarshal(text.Bytes(), &answer))
	return answer.Value
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.t.Helper()
	command[json.RawMessage](b, http.MethodPost, "/url", fmt.Sprintf(`{"url":%s}`, quote(url)))
}

// Eval returns a JavaScript expression's value, as text.
func (b *Browser) Eval(expression string) string {
	b.t.Helper()
	return command[string](b, http.MethodPost, "/execute/sync", fmt.Sprintf(`{"script":%s,"args":[]}`, quote("return String("+expression+")")))
}

// AwaitText waits until the page shows some text.
func (b *Browser) AwaitText(text string) {
	b.t.Helper()
	Until(b.t, "the page shows "+text, func() bool { return strings.Contains(b.Eval("document.body?.innerText"), text) })
}

// Resize sets the size of the viewport.
func (b *Browser) Resize(width, height int) {
	b.t.Helper()
	const request = `{"cmd":"Emulation.setDeviceMetricsOverride","params":{"width":%d,"height":%d,"deviceScaleFactor":1,"mobile":false}}`
	command[json.RawMessage](b, http.MethodPost, "/goog/cdp/execute", fmt.Sprintf(request, width, height))
}

// Screenshot returns the viewport as a PNG.
func (b *Browser) Screenshot() []byte { return command[[]byte](b, http.MethodGet, "/screenshot", "") }
