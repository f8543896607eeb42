package e2e

import (
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const year = 365 * 24 * time.Hour

// issue runs an add command, and returns the secret and its file.
func issue(t *testing.T, args ...string) (secret, file string) {
	t.Helper()
	file = filepath.Join(t.TempDir(), "secret")
	testenv.Run(t, append(args, "--out", file)...)
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return strings.TrimSpace(string(data)), file
}

func TestTokens(t *testing.T) {
	t.Parallel()
	for role, s := range map[string]*testenv.Server{"gateway": testenv.NewGateway(t, "--http-debug"), "central": testenv.NewCentral(t, "--http-debug")} {
		s.Start()
		if role == "gateway" {
			billOnce(s, "d") // A credit needs a device that exists.
		}
		with := func(file string, args ...string) []string {
			return append(args, "--addr", s.GRPC, "--token-file", file)
		}
		testenv.Expect(t, 1, "first issue one with --admin", with("", "token", "add", "reader")...)
		adminSecret, admin := issue(t, with("", "token", "add", "root", "--admin")...)
		readerSecret, reader := issue(t, with(admin, "token", "add", "reader")...)
		s.Kill()
		s.Start()

		testenv.Expect(t, 1, "needs a token", with("", "bills")...)
		testenv.Expect(t, 1, "token is wrong", with(testenv.WriteFile(t, "token", "guess"), "bills", "--follow")...)
		testenv.Run(t, with(reader, "bills")...)
		out := filepath.Join(t.TempDir(), "out")
		forAdmins := map[string][][]string{
			"gateway": {{"credit", "--device", "d", "--from", "1h", "--to", "now", "--reason", "r"}, {"savepoint", "create", "--out", out}, {"rejects", "replay"}, {"device", "add", "d"}},
			"central": {{"central", "backup", "--out", out}, {"gateway", "add", "g"}},
		}[role]
		for _, command := range append(forAdmins, []string{"statement", "--month", "2020-01", "--close", "--force"}, []string{"token", "list"}) {
			testenv.Expect(t, 1, "needs an admin token", with(reader, command...)...)
			testenv.Run(t, with(admin, command...)...)
		}

		statusOf := func(path, token string) int {
			code, _ := get(t, http.DefaultClient, "http://"+s.HTTP+path, func(r *http.Request) {
				if path == "/" {
					r.SetBasicAuth("", token)
				} else {
					r.Header.Set("Authorization", "Bearer "+token)
				}
			})
			return code
		}
		for path, want := range map[string][4]int{"/readyz": {200, 200, 200, 200}, "/": {401, 401, 200, 200}, "/metrics": {401, 401, 200, 200}, "/debug/pprof/goroutine": {401, 401, 403, 200}} {
			require.Equal(t, want, [4]int{statusOf(path, ""), statusOf(path, "guess"), statusOf(path, readerSecret), statusOf(path, adminSecret)}, path)
		}

		testenv.Run(t, with(admin, "token", "revoke", "reader")...)
		testenv.Expect(t, 1, "revoked", with(reader, "bills")...)
		testenv.Expect(t, 1, "no admin token", with(admin, "token", "revoke", "root")...)
		require.NotContains(t, s.Log.String()+testenv.Run(t, with(admin, "token", "list")...).Stdout, adminSecret)
	}
}

func TestAPIOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca, other := testenv.NewCA(t), testenv.NewCA(t)
	start := func(own *testenv.Certificate, flags ...string) *testenv.Server {
		g := testenv.NewGateway(t, append(own.Flags("api"), flags...)...)
		g.Launch()
		g.AwaitLog("msg=ready")
		return g
	}
	// The token comes as systemd hands it over.
	token := testenv.WriteFile(t, "token", "\uFEFFs3cret\r\n")
	g := testenv.NewGateway(t, append(ca.Issue("gw", year).Flags("api"), "--api-ca", ca.Cert, "--api-token-file", "token")...)
	g.Env = []string{"CREDENTIALS_DIRECTORY=" + filepath.Dir(token)}
	g.Launch()
	g.AwaitLog("msg=ready")
	call := []string{"status", "--addr", g.GRPC, "--tls-ca", ca.Cert, "--token-file", testenv.WriteFile(t, "token", "s3cret")}
	testenv.Run(t, append(call, ca.Issue("operator", year).Flags("tls")...)...)
	testenv.Expect(t, 1, "certificate required", call...)
	testenv.Expect(t, 1, "expired certificate", append(call, ca.Issue("operator", -time.Hour).Flags("tls")...)...)
	testenv.Expect(t, 1, "unknown certificate authority", append(call, other.Issue("operator", year).Flags("tls")...)...)
	testenv.Expect(t, 1, "--tls-ca", "status", "--addr", g.GRPC)
	testenv.Expect(t, 1, "signed by unknown authority", "status", "--addr", g.GRPC, "--tls-ca", other.Cert)
	testenv.Expect(t, 1, "has expired", "status", "--addr", start(ca.Issue("gw", -time.Hour)).GRPC, "--tls-ca", ca.Cert)

	client := func(s config.Security) *http.Client {
		secure, err := s.ClientTLS()
		require.NoError(t, err)
		return &http.Client{Transport: &http.Transport{TLSClientConfig: secure}}
	}
	operator := ca.Issue("operator", year)
	code, _ := get(t, client(config.Security{CA: ca.Cert, Cert: operator.Cert, Key: operator.Key}), "https://"+g.HTTP+"/", func(r *http.Request) { r.SetBasicAuth("", "s3cret") })
	require.Equal(t, http.StatusOK, code)
	_, err := client(config.Security{CA: ca.Cert}).Get("https://" + g.HTTP + "/") //nolint:bodyclose // There is no response.
	require.Error(t, err)
}

func TestListeningBeyondLoopbackNeedsCredentials(t *testing.T) {
	t.Parallel()
	// Each is refused before anything is bound.
	_, port, _ := strings.Cut(testenv.Addr(t), ":")
	for _, s := range []*testenv.Server{
		testenv.NewGateway(t, "--grpc-listen", "0.0.0.0:"+port), testenv.NewGateway(t, "--http-listen", ":"+port), testenv.NewGateway(t, "--mqtt-listen", "[::]:"+port),
		testenv.NewCentral(t, "--nats-listen", "0.0.0.0:"+port), testenv.NewCentral(t, "--grpc-listen", ":"+port),
	} {
		testenv.Expect(t, 2, "--allow-unauthenticated", s.Args...)
	}
	g := testenv.NewGateway(t).Start()
	code, _ := get(t, http.DefaultClient, "http://"+g.HTTP+"/", func(r *http.Request) { r.Host = "rebound.example" })
	require.Equal(t, http.StatusMisdirectedRequest, code)
}

func TestOversizedAndSlowRequestsAreCutOff(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	_, err := g.Client.GetUsage(t.Context(), &pb.GetUsageRequest{DeviceId: strings.Repeat("x", 2<<20)})
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
	resp, err := http.Get("http://" + g.HTTP + "/?" + strings.Repeat("x", 24<<10))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusRequestHeaderFieldsTooLarge, resp.StatusCode)

	watch, err := g.Client.WatchEntries(t.Context(), &pb.WatchEntriesRequest{})
	require.NoError(t, err)
	unfinished, err := g.Client.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, pb.LedgerService_GetStatus_FullMethodName)
	require.NoError(t, err)
	var silent []net.Conn
	for _, addr := range []string{g.GRPC, g.HTTP} {
		conn, err := net.Dial("tcp", addr)
		require.NoError(t, err)
		_, err = io.WriteString(conn, "PRI ")
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(testenv.Patience)))
		silent = append(silent, conn)
	}
	for conn := range slices.Values(silent) {
		_, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, conn.Close())
	}
	require.Equal(t, codes.Canceled, status.Code(unfinished.RecvMsg(&pb.GetStatusResponse{})))

	testenv.Connect(t, g.Broker).Beat("pump", 1)
	for got := 0; got == 0; {
		next, err := watch.Recv()
		require.NoError(t, err, "a watch that has sent its request may last")
		got = len(next.GetEntries())
	}
}
