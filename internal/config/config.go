// Package config reads meterd's settings. Each is a TOML key, a flag and a variable;
// a flag beats a variable, which beats the file. docs/settings.md lists them.
package config

import (
	"cmp"
	"log/slog"
	"math/bits"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/keyed"
)

// Config is every setting.
type Config struct {
	DataDir, GatewayID string
	// Join is the path of a join file.
	Join                   string
	GRPCListen, HTTPListen string
	// Addr is the gRPC address that the query commands call.
	Addr     string
	LogLevel slog.Level

	// API secures both listeners, and Caller is what the commands present.
	API, Caller, ClickHouse Security
	AllowUnauthenticated    bool
	HTTPDebug               bool
	MinFree                 uint64

	MQTT struct {
		Security
		URL, Listen, Topic string
		Inflight, IDLevel  int
		QueueSize          uint64
		MaxConnections     int64
		SyncAlways         bool
	}
	Billing billing.Settings
	Mapping ingest.Mapping

	Alerts Alerts

	Linger        time.Duration
	Checkpoints   keyed.CheckpointPolicy
	Parallelism   int
	Backend       string
	DropUnmatched bool
	Restore       string
	Retention     struct {
		Evidence, Entries time.Duration
		Budget, Rejects   uint64
		Months            int
	}

	NATS struct {
		Security
		URL, Listen, CredsFile string
		PublicURL, PublicCA    string
		Replicas               int
	}
	Snapshot struct {
		Interval time.Duration
		Keep     int
	}
	Backup        Backup
	ClickHouseURL string
	// Central names the central that a gateway reports to, where several share one NATS cluster.
	Central string

	// These turn into parts of Billing and Mapping.
	allowance  uint64
	price      decimal.Decimal
	currency   string
	mode, unit string
	maxPayload uint64
	checkTopic bool
	where      map[string][]string

	sourceTables []sourceTable

	// sources holds where each setting that is not at its default came from.
	sources map[string]string
}

// Backup says where and how often central backs itself up. Without a Dir it does not.
type Backup struct {
	Dir      string
	Interval time.Duration
	Keep     int
}

// Role is the kind of process that the settings are for. It chooses some defaults.
type Role int

// The roles. A setting belongs to those whose commands show its flag.
const (
	Gateway Role = 1 << iota
	Central
	// Rating is the rate command.
	Rating
	// Querying is the commands that call a gateway.
	Querying
	// QueryingCentral is the commands that call central.
	QueryingCentral
	// Sending is the send command.
	Sending
	// Simulating is the simulate command.
	Simulating
	// Recovering is the recover command.
	Recovering
)

// Default returns the settings that apply when none is given.
func Default(role Role) *Config {
	const day = 24 * time.Hour
	tariff := billing.DefaultTariff()
	c := &Config{
		DataDir: "meterd-data", GRPCListen: "127.0.0.1:7420", HTTPListen: "127.0.0.1:7421",
		Billing: billing.DefaultSettings(), Mapping: ingest.DefaultMapping(),
		Linger: 500 * time.Millisecond, Parallelism: 1, Backend: "memory", Central: "main",
		Checkpoints: keyed.CheckpointPolicy{Interval: time.Minute, MinPause: 10 * time.Second, Timeout: time.Minute, Tolerance: 2},
		allowance:   tariff.Tiers[0].Above, price: tariff.Tiers[0].PricePerMB, currency: tariff.Currency,
		mode: "delta", unit: "auto", checkTopic: true, sources: map[string]string{},
	}
	if role == Central || role == QueryingCentral {
		c.DataDir, c.GRPCListen, c.HTTPListen = "meterd-central", "127.0.0.1:7430", "127.0.0.1:7431"
	}
	if role == Rating {
		c.Parallelism = min(runtime.GOMAXPROCS(0), keyed.MaxParallelism)
	}
	stateDirectory, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":")
	c.DataDir = cmp.Or(stateDirectory, c.DataDir)
	c.API.section, c.Caller.section, c.ClickHouse.section, c.MQTT.section, c.NATS.section = "api", "tls", "clickhouse", "mqtt", "nats"
	for _, s := range c.serverSections() {
		s.pair = newKeyPair(s.section)
	}
	c.Mapping.Format, c.Mapping.Compression, c.Mapping.IDCase, c.Mapping.Absent = "json", "none", "keep", "reject"
	c.maxPayload = uint64(c.Mapping.MaxPayload)
	c.MQTT.Listen, c.MQTT.Topic, c.MQTT.QueueSize = "127.0.0.1:1883", ingest.DefaultTopic, 64<<20
	c.MQTT.MaxConnections = 150_000
	c.Retention.Evidence, c.Retention.Entries, c.Retention.Budget, c.Retention.Rejects = 7*day, 90*day, 4<<30, 64<<20
	if bits.UintSize == 32 {
		c.Retention.Budget = 1 << 30 // Badger maps the whole ledger.
	}
	c.NATS.Listen, c.NATS.Replicas = "127.0.0.1:4222", 1
	c.Alerts.Timeout = 15 * time.Second
	c.Snapshot.Interval, c.Snapshot.Keep = time.Hour, 3
	c.Backup.Interval, c.Backup.Keep = day, 7
	return c
}

// Inflight is how many messages one connection may leave unanswered: the outside broker's, or a device's to the listener.
func (c *Config) Inflight() int {
	if c.MQTT.URL == "" {
		return cmp.Or(c.MQTT.Inflight, 1000)
	}
	return cmp.Or(c.MQTT.Inflight, 20)
}
