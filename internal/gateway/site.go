package gateway

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/page"
	"github.com/meterd/meterd/internal/storage/rows"
)

// startSite makes the gateway's pages, whose work lasts until g.sampling stops.
func (g *gateway) startSite(server page.Server) *page.GatewaySite {
	server.Catalog = func() *catalog.Catalog {
		newest, _ := g.catalogs.Newest() // If it cannot be read, the page is in UTC, and says so.
		return newest
	}
	site := page.ForGateway(page.Gateway{
		Server: server, Devices: g.knownDevices, TryCommand: g.tryCommand, HasPruned: g.ledger.HasPruned, Follow: g.ledger.Follow,
	})
	g.sampling = g.start(func(ctx context.Context) error {
		defer site.Close()
		site.Sample(ctx)
		return nil
	})
	return site
}

// knownDevices lists the meter's keys in the last checkpoint.
func (g *gateway) knownDevices() (devices []string, _ error) {
	image, err := g.state.Pin()
	if err != nil {
		return nil, err
	}
	defer image.Release()
	for record, err := range image.Snapshot().Records {
		if err != nil {
			return nil, err
		}
		if operator, key, keyless := rows.SplitKey(string(record.Key)); operator == billing.UID && !keyless && key != "" {
			devices = append(devices, key)
		}
	}
	return devices, nil
}

// tryCommand returns a command line that reaches this gateway's broker from its own machine. It names files, and holds no secret.
// It is empty if no source would read what meterd send publishes.
func (g *gateway) tryCommand() string {
	routes := g.config.Routes()
	standard := slices.IndexFunc(routes, readsStandardPayload)
	if standard < 0 {
		return ""
	}
	words, broker := []string{"meterd send --device test --up 150MB"}, g.config.MQTT
	flag := func(name, value string) {
		if value != "" {
			words = append(words, name, shellWord(value))
		}
	}
	flag("--mqtt-url", g.mqttAddress())
	if topic := routes[standard].Topic; topic != ingest.DefaultTopic {
		flag("--mqtt-topic", topic)
	}
	if broker.URL == "" {
		// The listener's certificate vouches for itself.
		flag("--tls-ca", broker.Cert)
		return strings.Join(words, " ")
	}
	flag("--mqtt-username", broker.Username)
	flag("--mqtt-password-file", broker.SecretFile)
	flag("--tls-ca", broker.CA)
	flag("--tls-cert", broker.Cert)
	flag("--tls-key", broker.Key)
	return strings.Join(words, " ")
}

func readsStandardPayload(r config.Route) bool {
	m, standard := r.Mapping, ingest.DefaultMapping()
	hasItsPaths := m.Records == "" && m.DeviceID == standard.DeviceID && m.Timestamp == standard.Timestamp && m.Up == standard.Up && m.Down == standard.Down
	return hasItsPaths && len(r.Where) == 0 && m.Format != "influx" && m.Compression != "gzip"
}

var plainWord = regexp.MustCompile(`^[\w./:@+-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
