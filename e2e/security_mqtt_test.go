package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func logIn(t *testing.T, url, clientID string, login mqttconn.Login) (mqtt.Client, error) {
	client := mqtt.NewClient(login.Options(t.Context(), url, clientID))
	_, err := mqttconn.Connect(t.Context(), client)
	t.Cleanup(func() { client.Disconnect(0) })
	return client, err
}

func TestADevicePublishesOnlyAsItself(t *testing.T) {
	t.Parallel()
	g := testenv.NewGateway(t).Start()
	early := testenv.Connect(t, g.Broker)
	password, file := issue(t, "device", "add", "pump.1", "--addr", g.GRPC)
	valvePassword, _ := issue(t, "device", "add", "valve", "--addr", g.GRPC)
	testenv.Expect(t, 2, "free of spaces", "device", "add", "*", "--addr", g.GRPC)
	testenv.Until(t, "a device without credentials is put out", func() bool { return !early.IsConnectionOpen() })

	pump := mqttconn.Login{Username: "pump.1", Password: password}
	for name, login := range map[string]mqttconn.Login{"none": {}, "wrong": {Username: "pump.1", Password: "guess"}, "another's": {Username: "pump.1", Password: valvePassword}} {
		_, err := logIn(t, g.Broker, "c", login)
		require.ErrorContains(t, err, "password is wrong, missing or revoked", name)
	}

	client, err := logIn(t, g.Broker, "c", pump)
	require.NoError(t, err)
	subscription := client.Subscribe("devices/#", 0, nil)
	require.NoError(t, mqttconn.Wait(t.Context(), subscription))
	require.EqualValues(t, 0x80, subscription.(*mqtt.SubscribeToken).Result()["devices/#"])
	for _, topic := range []string{"valve", "pump.1"} {
		require.NoError(t, mqttconn.Wait(t.Context(), client.Publish(testenv.Topic(topic), 1, false, testenv.Heartbeat("valve", time.Now(), 1000))))
	}
	testenv.Run(t, "send", "--mqtt-url", g.Broker, "--device", "pump.1", "--up", "5", "--mqtt-password-file", file)
	g.AwaitBytes(5)
	require.EqualValues(t, 3, g.Counts().GetReceived())
	rejects := testenv.Run(t, "rejects", "--addr", g.GRPC).Stdout
	require.Contains(t, rejects, "payload.check_topic")
	require.Contains(t, rejects, "only on its own topic")

	testenv.Run(t, "device", "revoke", "pump.1", "--addr", g.GRPC)
	testenv.Run(t, "device", "revoke", "valve", "--addr", g.GRPC)
	testenv.Until(t, "the revoked device is put out", func() bool { return !client.IsConnectionOpen() })
	g.Kill()
	g.Start()
	for _, login := range []mqttconn.Login{pump, {}} {
		_, err = logIn(t, g.Broker, "c", login)
		require.Error(t, err, "revoking the last one does not open the listener")
	}
	require.Contains(t, testenv.Run(t, "device", "list", "--addr", g.GRPC, "--format", "json").Stdout, `"revoked":true`)
	require.NotContains(t, g.Log.String(), password)
}

func TestTheListenerOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca, other := testenv.NewCA(t), testenv.NewCA(t)
	g := testenv.NewGateway(t, append(ca.Issue("gw", year).Flags("mqtt"), "--mqtt-ca", ca.Cert)...).Start()
	send := func(device string, as *testenv.Certificate) []string {
		return append([]string{"send", "--mqtt-url", g.Broker, "--device", device, "--up", "5", "--tls-ca", ca.Cert}, as.Flags("tls")...)
	}
	pump := ca.Issue("pump", year)
	testenv.Expect(t, 1, "certificate required", send("pump", &testenv.Certificate{})...)
	testenv.Expect(t, 1, "expired certificate", send("pump", ca.Issue("pump", -time.Hour))...)
	testenv.Expect(t, 1, "unknown certificate authority", send("pump", other.Issue("pump", year))...)
	testenv.Run(t, send("valve", pump)...) // It is answered, and a rejection.
	testenv.Run(t, send("pump", pump)...)
	require.Equal(t, "pump", g.AwaitBytes(5)[0].GetDeviceId())
	testenv.Run(t, "device", "revoke", "pump", "--addr", g.GRPC)
	testenv.Expect(t, 1, "revoked", send("pump", pump)...)
}

func TestMosquittoWithTLSAndAPassword(t *testing.T) {
	t.Parallel()
	ca, passwords, secure := testenv.NewCA(t), filepath.Join(t.TempDir(), "passwords"), testenv.Addr(t)
	require.NoError(t, exec.Command(testenv.Program(t, "mosquitto_passwd"), "-c", "-b", passwords, "meter", "s3cret").Run())
	own := ca.Issue("broker", year)
	host, port, _ := strings.Cut(secure, ":")
	broker := testenv.StartMosquitto(t, "password_file "+passwords, "listener "+port+" "+host,
		"cafile "+ca.Cert, "certfile "+own.Cert, "keyfile "+own.Key, "require_certificate true")
	gateway := func(trusted, password string) *testenv.Server {
		return testenv.NewGateway(t, append(ca.Issue("meter", year).Flags("mqtt"),
			"--mqtt-url", "mqtts://"+secure, "--mqtt-ca", trusted, "--mqtt-username", "meter", "--mqtt-password-file", testenv.WriteFile(t, "password", password))...)
	}
	for says, g := range map[string]*testenv.Server{"password is wrong": gateway(ca.Cert, "guess"), "signed by unknown authority": gateway(testenv.NewCA(t).Cert, "s3cret")} {
		g.Launch()
		g.AwaitLog(says)
	}
	g := gateway(ca.Cert, "s3cret\n").Start()
	testenv.Connect(t, broker.URL).Beat("pump", 5)
	g.AwaitBytes(5)
	require.NotContains(t, g.Log.String()+g.Status().String(), "s3cret")
}

func TestCredentialsForAnOutsideServerAreRefused(t *testing.T) {
	t.Parallel()
	nowhere := testenv.Addr(t)
	for kind, s := range map[pb.CredentialKind]*testenv.Server{
		pb.CredentialKind_CREDENTIAL_KIND_DEVICE:  testenv.NewGateway(t, "--mqtt-url", nowhere),
		pb.CredentialKind_CREDENTIAL_KIND_GATEWAY: testenv.NewCentral(t, "--nats-url", nowhere),
	} {
		s.Launch()
		s.Status()
		for _, names := range [][]string{nil, {"pump"}} {
			_, err := s.Client.IssueCredentials(t.Context(), &pb.IssueCredentialsRequest{Kind: kind, Names: names})
			require.Equal(t, codes.InvalidArgument, status.Code(err), err)
		}
		s.Stop()
	}
}

func TestMosquittosAccessRulesWithholdWithoutRefusing(t *testing.T) {
	t.Parallel()
	broker := testenv.StartMosquitto(t, "acl_file "+testenv.WriteFile(t, "acl", "topic write devices/#\n"))
	g := testenv.NewGateway(t, broker.Flags...).Start()
	testenv.Connect(t, g.Broker).Beat("pump", 5)
	report := testenv.Try(t, append([]string{"doctor"}, g.Args[1:]...)...).Stdout
	require.Regexp(t, `has matched nothing\n.*\n.*access rules`, report)
}
