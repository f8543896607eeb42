package e2e

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func contentOf(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// overwrite puts new content into a pair's files.
func overwrite(t *testing.T, pair *testenv.Certificate, cert, key string) {
	require.NoError(t, os.WriteFile(pair.Cert, []byte(cert), 0o600))
	require.NoError(t, os.WriteFile(pair.Key, []byte(key), 0o600))
}

// servedAt shakes hands with a listener. NATS greets in the clear first.
func servedAt(t *testing.T, url string, trust *tls.Config) *x509.Certificate {
	scheme, addr, _ := strings.Cut(url, "://")
	conn, err := net.DialTimeout("tcp", addr, testenv.Patience)
	require.NoError(t, err)
	defer func() { require.NoError(t, conn.Close()) }()
	if scheme == "nats" {
		_, err = bufio.NewReader(conn).ReadString('\n')
		require.NoError(t, err)
	}
	trust = trust.Clone()
	if trust.ServerName = "127.0.0.1"; scheme == "grpc" {
		trust.NextProtos = []string{"h2"}
	}
	secure := tls.Client(conn, trust)
	require.NoError(t, secure.HandshakeContext(t.Context()), url)
	return secure.ConnectionState().PeerCertificates[0]
}

func TestEveryListenerServesARenewedCertificate(t *testing.T) {
	t.Parallel()
	for section, newServer := range map[string]func(testing.TB, ...string) *testenv.Server{"mqtt": testenv.NewGateway, "nats": testenv.NewCentral} {
		t.Run(section, func(t *testing.T) {
			t.Parallel()
			ca := testenv.NewCA(t)
			files, next := ca.Issue("old", 24*time.Hour), ca.Issue("new", year)
			s := newServer(t, slices.Concat(files.Flags("api"), files.Flags(section))...)
			s.Launch()
			s.AwaitLog("msg=ready")
			trust, err := config.Security{CA: ca.Cert}.ClientTLS()
			require.NoError(t, err)
			requireServed := func(name string) {
				var served *x509.Certificate
				for _, url := range []string{"grpc://" + s.GRPC, "https://" + s.HTTP, s.Broker + s.NATS} {
					served = servedAt(t, url, trust)
					require.Equal(t, name, served.Subject.CommonName, url)
				}
				_, metrics := get(t, &http.Client{Transport: &http.Transport{TLSClientConfig: trust.Clone(), DisableKeepAlives: true}}, "https://"+s.HTTP+"/metrics", nil)
				for _, section := range []string{"api", section} {
					require.Contains(t, metrics, fmt.Sprintf("meterd_certificate_expiry_timestamp_seconds{setting=\"%s.cert\"} %g\n", section, float64(served.NotAfter.Unix())))
				}
			}
			ask := func(command string) string {
				return testenv.Try(t, command, "--addr", s.GRPC, "--tls-ca", ca.Cert, "--format", "json").Stdout
			}
			requireServed("old")

			cert, key, expired := contentOf(t, next.Cert), contentOf(t, next.Key), ca.Issue("expired", -time.Hour)
			for says, content := range map[string][2]string{
				"private key does not match": {cert, contentOf(t, files.Key)},
				"in certificate input":       {cert[:len(cert)/2], key},
				"in key input":               {cert, ""},
				"cut short":                  {cert + contentOf(t, ca.Cert)[:200], key},
				"valid only from":            {contentOf(t, expired.Cert), contentOf(t, expired.Key)},
			} {
				overwrite(t, files, content[0], content[1])
				s.Signal(syscall.SIGHUP)
				s.AwaitLog(says)
				requireServed("old")
				require.Contains(t, ask("status"), says)
			}
			if s.Broker != "" {
				require.Contains(t, ask("doctor"), "mqtt.cert is not renewed")
				require.Contains(t, ask("doctor"), "the certificate in api.cert expires at")
			}

			overwrite(t, files, cert, key)
			requireServed("new")
			require.NotContains(t, ask("status"), "not renewed")
		})
	}
}

func TestAGatewayPresentsItsRenewedCertificate(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	central := testenv.NewCentral(t, append(ca.Issue("central", year).Flags("nats"), "--nats-ca", ca.Cert)...).Start()
	files, next := ca.Issue("gw-1", -time.Hour), ca.Issue("gw-1", year)
	g := uplinked(t, central.NATS, "gw-1", append(files.Flags("nats"), "--nats-ca", ca.Cert)...).Start()
	billOnce(g, "pump")
	g.AwaitLog("expired certificate")
	overwrite(t, files, contentOf(t, next.Cert), contentOf(t, next.Key))
	requireAtCentral(central, g.Entries())
}
