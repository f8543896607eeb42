package e2e

import (
	"testing"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func addDevice(t *testing.T, server *testenv.Server, id string) mqttconn.Login {
	t.Helper()
	password, _ := issue(t, "device", "add", id, "--addr", server.GRPC)
	return mqttconn.Login{Username: id, Password: password}
}

// awaitCredentials waits until gateways have central's latest change to the devices' credentials.
func awaitCredentials(central *testenv.Server, gateways ...string) {
	central.T.Helper()
	for _, id := range gateways {
		testenv.Until(central.T, id+" has the credentials", func() bool {
			m := fleetMember(central, id)
			return m != nil && !m.GetCredentialsBehind()
		})
	}
}

func requireAdmitted(t *testing.T, g *testenv.Server, login mqttconn.Login) mqtt.Client {
	t.Helper()
	client, err := logIn(t, g.Broker, "of-"+login.Username, login)
	require.NoError(t, err)
	return client
}

func requireShutOut(t *testing.T, g *testenv.Server, login mqttconn.Login) {
	t.Helper()
	_, err := logIn(t, g.Broker, "refused", login)
	require.ErrorContains(t, err, "password is wrong, missing or revoked")
}

// exposed describes a gateway that has joined, and whose broker listens beyond loopback.
func exposed(t *testing.T, join string) *testenv.Server {
	g := testenv.NewGateway(t, "--join", join)
	g.Args = append(g.Args, "--mqtt-listen", "0.0.0.0"+portOf(g.Broker))
	return g
}

func TestCentralsDeviceCredentialsReachEveryBroker(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	joined := exposed(t, joinFile(central, "joined")).Start()
	own := testenv.NewGateway(t, "--join", joinFile(central, "own")).Start()
	open := testenv.NewGateway(t, "--join", joinFile(central, "open")).Start()
	requireShutOut(t, joined, mqttconn.Login{})
	anonymous := requireAdmitted(t, open, mqttconn.Login{})
	ownCam := addDevice(t, own, "cam")

	truck, cam, van := addDevice(t, central, "truck"), addDevice(t, central, "cam"), addDevice(t, central, "van")
	testenv.Expect(t, 2, "free of spaces", "device", "add", "a b", "--addr", central.GRPC)
	testenv.Expect(t, 1, "no device credential", "device", "revoke", "trcuk", "--addr", central.GRPC)
	awaitCredentials(central, "joined", "own", "open")
	trucks := []mqtt.Client{requireAdmitted(t, joined, truck), requireAdmitted(t, own, truck)}
	requireShutOut(t, joined, mqttconn.Login{Username: "truck", Password: cam.Password})
	requireAdmitted(t, joined, cam)
	requireShutOut(t, own, cam)
	untouched := []mqtt.Client{anonymous, requireAdmitted(t, own, ownCam), requireAdmitted(t, joined, van)}

	for _, as := range []string{"van", "truck"} {
		require.NoError(t, mqttconn.Wait(t.Context(), trucks[0].Publish(testenv.Topic(as), 1, false, testenv.Heartbeat(as, time.Now(), 5))))
	}
	require.Equal(t, "truck", joined.AwaitBytes(5)[0].GetDeviceId())

	testenv.Run(t, "device", "revoke", "truck", "--addr", central.GRPC)
	testenv.Run(t, "device", "revoke", "cam", "--addr", central.GRPC)
	awaitCredentials(central, "joined", "own", "open")
	testenv.Until(t, "the revoked device is put out", func() bool { return !trucks[0].IsConnectionOpen() && !trucks[1].IsConnectionOpen() })
	requireShutOut(t, joined, truck)
	requireShutOut(t, own, truck)
	for _, client := range untouched {
		require.True(t, client.IsConnectionOpen())
	}
	requireAdmitted(t, open, mqttconn.Login{Username: "anyone"})
}

func TestAnOfflineGatewayKeepsCentralsDeviceCredentials(t *testing.T) {
	t.Parallel()
	central := testenv.NewCentral(t).Start()
	join := joinFile(central, "gw")
	g := exposed(t, join).Start()
	truck := addDevice(t, central, "truck")
	awaitCredentials(central, "gw")
	g.Kill()
	renewed := addDevice(t, central, "truck")
	require.True(t, fleetMember(central, "gw").GetCredentialsBehind())
	central.Stop()

	connected := requireAdmitted(t, g.Start(), truck)
	requireShutOut(t, g, renewed)
	awaitCredentials(central.Start(), "gw")
	testenv.Until(t, "the old password's connection ends", func() bool { return !connected.IsConnectionOpen() })
	requireShutOut(t, g, truck)

	g.Kill()
	heir := exposed(t, join)
	testenv.Run(t, "recover", "--join", join, "--data-dir", heir.Dir)
	central.Kill()
	requireAdmitted(t, heir.Start(), renewed)
}
