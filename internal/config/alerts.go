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

// readAlerts takes the [[alert]] tables out of root.
func (c *Config) readAlerts(path, document string, root table) error {
	if root["alert"] == nil {
		return nil
	}
	tables, ok := list[table](root, "alert")
	if !ok {
		return fmt.Errorf("%s:%d: write each alert under [[alert]], with double brackets; where they go is under [alerts]", path, tableLine(document, "alert", 0))
	}
	delete(root, "alert")
	for i, t := range tables {
		rule, err := readAlert(t, c.Alerts.Rules)
		if err != nil {
			return fmt.Errorf("%s:%d: alert %d: %w", path, tableLine(document, "alert", i), i+1, err)
		}
		c.Alerts.Rules = append(c.Alerts.Rules, rule)
	}
	return nil
}

func readAlert(t table, earlier []alert.Rule) (_ alert.Rule, err error) {
	if err := onlyKeys(t, slices.Concat(alert.SingleKeys, alert.ListKeys)...); err != nil {
		return alert.Rule{}, err
	}
	if t["customers"] != nil {
		return alert.Rule{}, errors.New("a gateway knows no customers; put this alert in the catalog")
	}
	singles, lists := map[string]string{}, map[string][]string{}
	for _, key := range alert.SingleKeys {
		if t[key] == nil {
			continue
		}
		if singles[key], err = field(t, key, func(s string) (string, error) { return strings.TrimSpace(s), nil }); err != nil {
			return alert.Rule{}, err
		}
	}
	if patterns, ok := patternList(t, "devices"); ok {
		lists["devices"] = patterns
	} else if t["devices"] != nil {
		return alert.Rule{}, errors.New(`devices must be a list of patterns, such as ["cam-*"]`)
	}
	return alert.Parse(singles, lists, earlier)
}
