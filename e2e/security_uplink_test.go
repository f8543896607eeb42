package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAGatewayReachesOnlyItsOwnLog(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	secret, own := issue(t, "gateway", "add", "gw-1", "--addr", central.GRPC)
	otherSecret, others := issue(t, "gateway", "add", "gw-2", "--addr", central.GRPC)
	for _, file := range []string{"", testenv.WriteFile(t, "password", "guess"), others} {
		g := uplinked(t, central.NATS, "gw-1", "--nats-password-file", file).Start()
		awaitTrouble(g, "password is wrong, missing or revoked")
		g.Kill()
	}
	g := uplinked(t, central.NATS, "gw-1", "--nats-password-file", own).Start()
	billOnce(g, "pump")
	requireAtCentral(central, g.Entries())

	denials := make(chan error, 8)
	other, err := nats.Connect(central.NATS, nats.UserInfo("gw-2", otherSecret),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err }))
	require.NoError(t, err)
	defer other.Close()
	requireDenied := func(subject string, err error) {
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		defer cancel()
		select {
		case err = <-denials:
		case <-ctx.Done():
		}
		require.ErrorIs(t, err, nats.ErrPermissionViolation, subject)
	}
	for _, subject := range []string{mainCentral.Log("gw-1"), mainCentral.Fetch("gw-1"), mainCentral.Receipts("gw-1"), mainCentral.Questions("gw-1"), "$JS.API.STREAM.DELETE." + mainCentral.Stream()} {
		requireDenied(subject, other.Publish(subject, exchange.Encode(exchange.Fetch{}, nil)))
	}
	for _, subject := range []string{mainCentral.Log("gw-1"), mainCentral.Receipts("gw-1"), mainCentral.Fetch("gw-1"), mainCentral.Inbox("gw-1") + ".>"} {
		_, err := other.SubscribeSync(subject)
		requireDenied(subject, err)
	}

	testenv.Run(t, "gateway", "revoke", "gw-1", "--addr", central.GRPC)
	billOnce(g, "valve")
	awaitTrouble(g, "revoked")
	require.Len(t, central.Entries(), 1)
	require.NotContains(t, g.Log.String()+central.Log.String()+g.Status().String(), secret)
}

func TestTheUplinkOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca, stranger := testenv.NewCA(t), testenv.NewCA(t)
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("nats"), "--nats-ca", ca.Cert)...).Start()
	gateway := func(trusted, own *testenv.Certificate) *testenv.Server {
		return uplinked(t, central.NATS, "gw-1", append(own.Flags("nats"), "--nats-ca", trusted.Cert)...).Start()
	}
	for says, with := range map[string][2]*testenv.Certificate{
		"signed by unknown authority":   {stranger, ca.Issue("gw-1", year)},
		"unknown certificate authority": {ca, stranger.Issue("gw-1", year)},
		"expired certificate":           {ca, ca.Issue("gw-1", -time.Hour)},
		"missing":                       {ca, {}},
		"may not publish":               {ca, ca.Issue("gw-2", year)},
	} {
		g := gateway(with[0], with[1])
		g.AwaitLog(says)
		g.Kill()
	}
	g := gateway(ca, ca.Issue("gw-1", year))
	billOnce(g, "pump")
	requireAtCentral(central, g.Entries())
}

func TestCentralOnANATSServerWithAPassword(t *testing.T) {
	t.Parallel()
	server := testenv.StartNATS(t, `authorization { user: meterd, password: s3cret }`)
	central := func(password string) *testenv.Server {
		return testenv.NewCentral(t, "--nats-url", server.URL, "--nats-username", "meterd", "--nats-password-file", testenv.WriteFile(t, "password", password))
	}
	refused := central("guess")
	refused.Launch()
	refused.AwaitLog("password is wrong")
	central("s3cret").Start()
}

// The engine that the tests run has no users or TLS, so a proxy in front of it asks for both.
func TestClickHouseOverMutualTLSWithAPassword(t *testing.T) {
	t.Parallel()
	target, err := url.Parse(testenv.StartClickHouse(t).HTTPURL)
	require.NoError(t, err)
	if target.Scheme != "http" {
		t.Skip("TEST_CLICKHOUSE_URL names a native port")
	}
	forward := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: target.Host})
	guard := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-ClickHouse-User") != "meterd" || r.Header.Get("X-ClickHouse-Key") != "s3cret" {
			http.Error(w, "Authentication failed", http.StatusForbidden)
			return
		}
		r.Header.Del("X-ClickHouse-User")
		r.Header.Del("X-ClickHouse-Key")
		forward.ServeHTTP(w, r)
	}))
	ca := testenv.NewCA(t)
	own := ca.Issue("clickhouse", year)
	pair, err := tls.LoadX509KeyPair(own.Cert, own.Key)
	require.NoError(t, err)
	pem, err := os.ReadFile(ca.Cert)
	require.NoError(t, err)
	guard.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: x509.NewCertPool(), ClientAuth: tls.RequireAndVerifyClientCert}
	require.True(t, guard.TLS.ClientCAs.AppendCertsFromPEM(pem))
	guard.Config.ErrorLog = log.New(io.Discard, "", 0)
	guard.StartTLS()
	t.Cleanup(guard.Close)

	place := "meterd@" + guard.Listener.Addr().String() + target.Path
	central := func(dsn, password string, own *testenv.Certificate) *testenv.Server {
		return testenv.NewCentral(t, append(own.Flags("clickhouse"),
			"--clickhouse-url", dsn, "--clickhouse-ca", ca.Cert, "--clickhouse-password-file", testenv.WriteFile(t, "password", password))...)
	}
	secure, valid := "https://"+place+"?secure=true", ca.Issue("central", year)
	for says, c := range map[string]*testenv.Server{
		"Authentication failed": central(secure, "guess", valid),
		"expired certificate":   central(secure, "s3cret", ca.Issue("central", -time.Hour)),
		"write https://":        central("http://"+place, "s3cret", valid),
	} {
		c.Launch()
		c.AwaitLog(says)
		c.Kill()
	}
	c := central(secure, "s3cret", valid).Start()
	p := newPuppet(t, c.NATS, "gw")
	p.send(p.entries("pump", 3))
	require.Len(t, c.Entries(), 3)
	require.NotContains(t, c.Log.String(), "s3cret")
}

func TestCredentialsAndTariffsSurviveRecovery(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	_, uplinkFile := issue(t, "gateway", "add", "gw-1", "--addr", central.GRPC)
	uplinkFlags := []string{"--nats-url", central.NATS, "--gateway-id", "gw-1", "--nats-password-file", uplinkFile}
	settings := testenv.WriteFile(t, "meterd.toml", "")
	old := testenv.NewGateway(t, append(uplinkFlags, "--config", settings)...).Start()
	_, pump := issue(t, "device", "add", "pump", "--addr", old.GRPC)
	revoked, _ := issue(t, "device", "add", "valve", "--addr", old.GRPC)
	testenv.Run(t, "device", "revoke", "valve", "--addr", old.GRPC)
	require.NoError(t, os.WriteFile(settings, []byte("[billing]\nprice_per_mb = \"0.02\"\n"), 0o600))
	changed := time.Now()
	old.Signal(syscall.SIGHUP)
	testenv.Until(t, "the change is in a snapshot, long before one is due", func() bool {
		return fleetMember(central, "gw-1").GetNewestSnapshot().AsTime().After(changed)
	})
	old.Kill()

	heir := testenv.NewGateway(t, uplinkFlags...)
	testenv.Run(t, slices.Concat([]string{"recover", "--data-dir", heir.Dir}, uplinkFlags)...)
	heir.Start()
	for _, login := range []mqttconn.Login{{}, {Username: "valve", Password: revoked}} {
		_, err := logIn(t, heir.Broker, "c", login)
		require.ErrorContains(t, err, "password is wrong")
	}
	testenv.Until(t, "a window begins under the new tariff", func() bool { return time.Since(changed) > 2*time.Second })
	testenv.Run(t, "send", "--mqtt-url", heir.Broker, "--device", "pump", "--up", "150MB", "--mqtt-password-file", pump)
	require.Equal(t, "1.00", heir.AwaitBytes(150 * mb)[0].GetAmount())
}
