package testenv

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
)

// Proxy is a link that can fail: toxiproxy, in front of one address.
type Proxy struct {
	Addr string

	t     testing.TB
	proxy *toxiproxy.Proxy
}

// StartProxy starts a sound link to an address.
func StartProxy(t testing.TB, upstream string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: Addr(t), t: t}
	p.proxy = toxiproxy.NewProxy(toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop()), "link", p.Addr, upstream)
	t.Cleanup(p.Cut)
	p.Mend()
	return p
}

// Cut drops every connection, and refuses new ones.
func (p *Proxy) Cut() { p.proxy.Stop() }

// CutAfter makes each new connection break once its client has sent that many bytes. It drops those that are open.
func (p *Proxy) CutAfter(bytes int) {
	p.t.Helper()
	p.restart(fmt.Sprintf(`{"type":"limit_data","stream":"upstream","attributes":{"bytes":%d}}`, bytes))
}

// CutDownstreamAfter is [Proxy.CutAfter], for the bytes that the client receives.
func (p *Proxy) CutDownstreamAfter(bytes int) {
	p.t.Helper()
	p.restart(fmt.Sprintf(`{"type":"limit_data","stream":"downstream","attributes":{"bytes":%d}}`, bytes))
}

// Swallow drops all data both ways, and leaves the connections open.
func (p *Proxy) Swallow() {
	p.t.Helper()
	p.add(`{"type":"timeout","stream":"upstream"}`, `{"type":"timeout","stream":"downstream"}`)
}

// Mend makes the link sound. It drops the connections that are open.
func (p *Proxy) Mend() {
	p.t.Helper()
	p.restart()
}

func (p *Proxy) restart(toxics ...string) {
	p.t.Helper()
	p.proxy.Stop()
	p.proxy.Toxics.ResetToxics(context.Background())
	p.add(toxics...)
	require.NoError(p.t, p.proxy.Start())
}

func (p *Proxy) add(toxics ...string) {
	p.t.Helper()
	for _, toxic := range toxics {
		_, err := p.proxy.Toxics.AddToxicJson(strings.NewReader(toxic))
		require.NoError(p.t, err)
	}
}
