package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/charging/alert"
)

// shortestSecret is the least that Standard Webhooks allows, in bytes. Its library takes any.
const shortestSecret = 24

// Alerts are a gateway's own rules, and where a server delivers what it raises.
type Alerts struct {
	Rules                      []alert.Rule
	Webhook, WebhookSecretFile string
	Topic, Command             string
	Timeout                    time.Duration
}

// Signer reads the webhook's secret. It returns nil without a webhook.
func (a *Alerts) Signer() (*webhooks.Webhook, error) {
	if a.Webhook == "" {
		return nil, nil
	}
	const remedy = `make one with echo "whsec_$(openssl rand -base64 32)"`
	file := Security{section: "alerts.webhook_secret_file", SecretFile: a.WebhookSecretFile}
	secret, err := file.Secret()
	if err != nil {
		return nil, err
	}
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	if err != nil {
		return nil, file.invalid(errors.New("it must hold whsec_ and then base64; " + remedy))
	}
	if len(key) < shortestSecret {
		return nil, file.invalid(fmt.Errorf("its secret has %d bytes, and needs at least %d; %s", len(key), shortestSecret, remedy))
	}
	return webhooks.NewWebhookRaw(key)
}

func (a *Alerts) checkFiles() error {
	if _, err := a.Signer(); err != nil || a.Command == "" {
		return err
	}
	if _, err := exec.LookPath(a.Command); err != nil {
		return fmt.Errorf("%w: alerts.command must be a program's path, with no arguments: %w", ErrInvalid, err)
	}
	return nil
}

func webhookURL(s string) error {
	if u, err := url.Parse(s); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("it must be a URL that starts with https:// or http://")
	}
	return nil
}

func plainTopic(s string) error {
	if strings.ContainsAny(s, "+# ") || strings.HasPrefix(s, "$") {
		return errors.New("it must be one topic, with no wildcards or spaces, such as meterd/alerts")
	}
	return nil
}

func (c *Config) finishAlerts() error {
	a := &c.Alerts
	isMetered := func(route Route) bool { return ingest.MatchTopic(route.Topic, a.Topic) }
	switch {
	case (a.Webhook == "") != (a.WebhookSecretFile == ""):
		return errors.New("alerts.webhook and alerts.webhook_secret_file go together, since each call is signed")
	case a.Topic != "" && slices.ContainsFunc(c.Routes(), isMetered):
		return errors.New("alerts.topic is one that heartbeats come on; choose another")
	}
	return nil
}
