package config

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func webhookSecret(bytes int) string {
	return "whsec_" + base64.StdEncoding.EncodeToString(make([]byte, bytes)) + "\n"
}

func TestAWebhookSecretHasAtLeast24Bytes(t *testing.T) {
	a := Alerts{Webhook: "http://127.0.0.1:1", WebhookSecretFile: filepath.Join(t.TempDir(), "secret")}
	for secret, says := range map[string]string{
		"": "is empty", webhookSecret(0): "has 0 bytes", webhookSecret(23): "has 23 bytes, and needs at least 24", "whsec_no base64": "whsec_ and then base64",
		webhookSecret(24): "", webhookSecret(64): "", strings.TrimPrefix(webhookSecret(32), "whsec_"): "",
	} {
		require.NoError(t, os.WriteFile(a.WebhookSecretFile, []byte(secret), 0o600))
		if err := a.checkFiles(); says == "" {
			require.NoError(t, err)
		} else {
			require.ErrorIs(t, err, ErrInvalid)
			require.ErrorContains(t, err, says)
		}
	}
}

func TestEverySecretFileIsFoundAmongSystemdsCredentials(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("CREDENTIALS_DIRECTORY", dir)
	c := Default(Gateway)
	c.Alerts.Webhook = "http://127.0.0.1:1"
	read := func(s *Security) func() error { return func() error { _, err := s.Secret(); return err } }
	readers := map[string]func() error{
		"api.token_file": read(&c.API), "token_file": read(&c.Caller), "mqtt.password_file": read(&c.MQTT.Security),
		"nats.password_file": read(&c.NATS.Security), "clickhouse.password_file": read(&c.ClickHouse),
		"alerts.webhook_secret_file": c.Alerts.checkFiles,
		"nats.creds_file": func() error {
			options, err := c.NATSOptions("gw")
			require.NoError(t, err)
			return options[len(options)-1](new(nats.Options)) // The option tries its file.
		},
	}
	for _, s := range c.Settings() {
		if !strings.HasSuffix(s.Key, "_file") {
			continue
		}
		require.Contains(t, readers, s.Key, "add the setting to this test")
		require.NoError(t, s.Value.Set(s.Key))
		require.ErrorContains(t, readers[s.Key](), filepath.Join(dir, s.Key))
		require.NoError(t, os.WriteFile(filepath.Join(dir, s.Key), []byte(webhookSecret(32)), 0o600))
		require.NoError(t, readers[s.Key](), s.Key)
	}
}
