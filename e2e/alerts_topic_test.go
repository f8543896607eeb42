package e2e

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	mqtt "github.com/eclipse/paho.mqtt.golang"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestAlertsReachTheirTopicUnderTheManualsACL(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile(testenv.Root("docs", "security.md"))
	require.NoError(t, err)
	block := regexp.MustCompile(`use this ACL:\n\n((?:    .*\n)+)`).FindSubmatch(manual)
	require.NotNil(t, block)
	rules := strings.ReplaceAll(string(block[1]), "    ", "")

	const grant = "topic write meterd/alerts\n"
	for name, atFirst := range map[string]string{"as written": rules, "mended later": strings.Replace(rules, grant, "", 1)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			acl, passwords := testenv.WriteFile(t, "acl", atFirst), testenv.WriteFile(t, "passwords", "meterd:s3cret\ncam:s3cret\nalerts:s3cret\n")
			require.NoError(t, exec.Command(testenv.Program(t, "mosquitto_passwd"), "-U", passwords).Run())
			broker := testenv.StartMosquitto(t, "acl_file "+acl, "password_file "+passwords)
			connect := func(user string) mqtt.Client {
				client := mqtt.NewClient(mqttconn.Login{Username: user, Password: "s3cret"}.Options(t.Context(), broker.URL, user))
				_, err := mqttconn.Connect(t.Context(), client)
				require.NoError(t, err)
				t.Cleanup(func() { client.Disconnect(0) })
				return client
			}
			heard := make(chan string, 10)
			require.NoError(t, mqttconn.Wait(t.Context(), connect("alerts").Subscribe("meterd/alerts", 1, func(_ mqtt.Client, m mqtt.Message) { heard <- string(m.Payload()) })))
			password := testenv.WriteFile(t, "password", "s3cret")
			g := testenv.NewGateway(t, append(broker.Flags, "--mqtt-username", "meterd", "--mqtt-password-file", password,
				"--alerts-topic", "meterd/alerts", "--config", testenv.WriteFile(t, "meterd.toml", bigAlert))...).Start()
			testenv.Run(t, "send", "--mqtt-url", broker.URL, "--mqtt-username", "cam", "--mqtt-password-file", password, "--device", "cam", "--up", "150MB")

			if atFirst != rules {
				testenv.Until(t, "the refusal shows", func() bool { return strings.Contains(problems(g), strings.TrimSpace(grant)) })
				require.NoError(t, os.WriteFile(acl, []byte(rules), 0o600))
				broker.Signal(syscall.SIGHUP)
			}
			testenv.Until(t, "the alert comes", func() bool { return len(heard) > 0 })
			require.Contains(t, <-heard, `"alert":"big","device_id":"cam"`)
			testenv.Until(t, "status is clear", func() bool { return problems(g) == "" })
		})
	}
}

func TestAlertsReachAnOutsideBrokerThatLacksMQTT5(t *testing.T) {
	t.Parallel()
	broker := testenv.NewGateway(t, "--mqtt-topic", "unused/+", "--mqtt-id-level", "2").Start().Broker
	g := testenv.NewGateway(t, "--mqtt-url", broker, "--alerts-topic", "meterd/alerts", "--config", testenv.WriteFile(t, "meterd.toml", bigAlert)).Start()
	devices, heard := testenv.Connect(t, g.Broker), make(chan string, 10)
	devices.Await(devices.Subscribe("meterd/alerts", 0, func(_ mqtt.Client, m mqtt.Message) { heard <- string(m.Payload()) }))
	devices.Beat("cam", 150*mb)
	testenv.Until(t, "the alert comes", func() bool { return len(heard) > 0 })
	require.Contains(t, <-heard, `"alert":"big"`)
}
