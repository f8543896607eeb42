package testenv

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Browser is a headless Chromium, driven through WebDriver.
type Browser struct {
	t       testing.TB
	session string
}

// StartBrowser starts one. It takes any certificate, since the tests make their own.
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
	options := fmt.Sprintf(`{"capabilities":{"alwaysMatch":{"acceptInsecureCerts":true,"goog:chromeOptions":{"args":%s}}}}`, quote(args))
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

// Open loads a page, and waits until no part of it is busy.
func (b *Browser) Open(url string) {
	b.t.Helper()
	command[json.RawMessage](b, http.MethodPost, "/url", fmt.Sprintf(`{"url":%s}`, quote(url)))
	b.awaitLoaded()
}

func (b *Browser) awaitLoaded() {
	b.t.Helper()
	Until(b.t, "the page has loaded", func() bool {
		return b.Eval("!window.left && !document.querySelector('[aria-busy]') && document.readyState") == "complete"
	})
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

// Text returns what the elements that match a CSS selector show, with each run of white space as one space.
func (b *Browser) Text(selector string) string {
	b.t.Helper()
	shown := b.Eval(fmt.Sprintf("[...document.querySelectorAll(%s)].filter(e => e.checkVisibility()).map(e => e.innerText).join(' ')", quote(selector)))
	return strings.Join(strings.Fields(shown), " ")
}

// Await waits until the elements that match a selector show some text.
func (b *Browser) Await(selector, text string) {
	b.t.Helper()
	for deadline := time.Now().Add(Patience); !strings.Contains(b.Text(selector), text); time.Sleep(20 * time.Millisecond) {
		require.True(b.t, time.Now().Before(deadline), "%s never showed %q; the page has: %s", selector, text, b.Text("body"))
	}
}

// The keys that Type knows besides characters.
const (
	Tab   = "\uE004"
	Enter = "\uE007"
)

func (b *Browser) act(device string, actions ...string) {
	b.t.Helper()
	command[json.RawMessage](b, http.MethodPost, "/actions", fmt.Sprintf(`{"actions":[{"type":%q,"id":%[1]q,"actions":[%s]}]}`, device, strings.Join(actions, ",")))
}

// Type presses keys, one after another.
func (b *Browser) Type(keys string) {
	b.t.Helper()
	var actions []string
	for _, key := range keys {
		actions = append(actions, fmt.Sprintf(`{"type":"keyDown","value":%s},{"type":"keyUp","value":%[1]s}`, quote(string(key))))
	}
	b.act("key", actions...)
}

// Press holds the mouse's button down on the first element that matches a selector.
func (b *Browser) Press(selector string) {
	b.t.Helper()
	const middle = "(e => { e.scrollIntoView({block: 'center'}); const r = e.getClientRects()[0]; return `\"x\":${r.x + r.width/2 | 0},\"y\":${r.y + r.height/2 | 0}` })"
	Until(b.t, "the page has "+selector, func() bool { return b.Eval(fmt.Sprintf("!!document.querySelector(%s)", quote(selector))) == "true" })
	at := b.Eval(fmt.Sprintf("%s(document.querySelector(%s))", middle, quote(selector)))
	b.act("pointer", `{"type":"pointerMove",`+at+`}`, `{"type":"pointerDown","button":0}`)
}

// Release lets the mouse's button go.
func (b *Browser) Release() {
	b.t.Helper()
	b.act("pointer", `{"type":"pointerUp","button":0}`)
}

// Follow clicks on the first element that matches a selector, and waits for the page that this opens.
func (b *Browser) Follow(selector string) {
	b.t.Helper()
	b.Press(selector)
	b.Eval("window.left = true")
	b.Release()
	b.awaitLoaded()
}

// Resize sets the size of the viewport.
func (b *Browser) Resize(width, height int) {
	b.t.Helper()
	const request = `{"cmd":"Emulation.setDeviceMetricsOverride","params":{"width":%d,"height":%d,"deviceScaleFactor":1,"mobile":false}}`
	command[json.RawMessage](b, http.MethodPost, "/goog/cdp/execute", fmt.Sprintf(request, width, height))
}

// Screenshot returns the viewport as a PNG.
func (b *Browser) Screenshot() []byte { return command[[]byte](b, http.MethodGet, "/screenshot", "") }
