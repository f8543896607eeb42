package config

import (
	"math"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/keyed"
)

// Setting is one key, bound to its place in a Config.
type Setting struct {
	Key   string
	Roles Role
	Value pflag.Value
	Help  string
}

// Flag is the setting's name on the command line.
func (s Setting) Flag() string { return flagName(s.Key) }

// Variable is the setting's name in the environment.
func (s Setting) Variable() string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(s.Flag(), "-", "_"))
}

func flagName(key string) string { return strings.NewReplacer(".", "-", "_", "-").Replace(key) }

// Settings lists every setting.
func (c *Config) Settings() []Setting {
	const (
		servers = Gateway | Central
		rules   = Gateway | Rating
		callers = Querying | QueryingCentral | Simulating
		senders = Sending | Simulating
		year    = 366 * 24 * time.Hour
	)
	b, m := &c.Billing, &c.Mapping
	return []Setting{
		{"data_dir", servers | Recovering, text(&c.DataDir, notEmpty), "where the data goes; $STATE_DIRECTORY if that is set"},
		{"gateway_id", Gateway | Recovering, text(&c.GatewayID, optional(CheckName)), "the gateway's name, of up to 64 letters, digits, - and _; generated once if not given"},
		{"join", Gateway | Recovering, text(&c.Join, nil), "a file from meterd gateway add --join, with the id and all that the uplink needs"},
		{"grpc.listen", servers, text(&c.GRPCListen, address), "address of the gRPC API"},
		{"http.listen", servers, text(&c.HTTPListen, address), "address of the page, /metrics, /readyz and /healthz"},
		{"http.debug", servers, boolean(&c.HTTPDebug), "serve pprof and a goroutine dump under /debug/pprof/, to admins"},
		{"api.cert", servers, text(&c.API.Cert, nil), "certificate that turns TLS on for gRPC and HTTP"},
		{"api.key", servers, text(&c.API.Key, nil), "its private key"},
		{"api.ca", servers, text(&c.API.CA, nil), "callers must show a certificate from this CA"},
		{"api.token_file", servers, text(&c.API.SecretFile, nil), "a file with an admin token, besides those from meterd token add"},
		{"allow_unauthenticated", servers, boolean(&c.AllowUnauthenticated), "listen beyond loopback even where no credentials are configured"},
		{"addr", Querying | QueryingCentral, text(&c.Addr, optional(address)), "gRPC address to call; grpc.listen if not given"},
		{"token_file", callers, text(&c.Caller.SecretFile, nil), "a file with the API token to present; api.token_file if not given"},
		{"tls.ca", callers | Sending, text(&c.Caller.CA, nil), "call over TLS, and trust this CA"},
		{"tls.cert", callers | Sending, text(&c.Caller.Cert, nil), "certificate to present"},
		{"tls.key", callers | Sending, text(&c.Caller.Key, nil), "its private key"},
		{"log.level", servers, level(&c.LogLevel), "debug, info, warn or error"},

		{"mqtt.url", Gateway | Sending, text(&c.MQTT.URL, optional(brokerURL)), "an outside broker; without one, devices connect to the gateway itself"},
		{"mqtt.listen", Gateway | Sending, text(&c.MQTT.Listen, address), "address at which devices connect"},
		{"mqtt.topic", rules | senders, text(&c.MQTT.Topic, ingest.CheckTopic), "the topic filter that heartbeats come on"},
		{"mqtt.id_level", rules, whole(&c.MQTT.IDLevel, 0, 100), "the topic's level, from 1, that is the device's id; 0 takes a + that follows devices/"},
		{"mqtt.inflight", Gateway, whole(&c.MQTT.Inflight, 0, 65535), "most unanswered messages of a connection; 0 means 1000, or 20 for an outside broker's window"},
		{"mqtt.queue_size", Gateway, size(&c.MQTT.QueueSize, 1<<10, 1<<50), "most that the listener's connections may hold together"},
		{"mqtt.sync_always", Gateway, boolean(&c.MQTT.SyncAlways), "the listener syncs each message at once, and lets none gather"},
		{"mqtt.username", Gateway | senders, text(&c.MQTT.Username, nil), "user name on an outside broker"},
		{"mqtt.password_file", Gateway | senders, text(&c.MQTT.SecretFile, nil), "a file with its password"},
		{"mqtt.cert", Gateway, text(&c.MQTT.Cert, nil), "certificate of the listener, or to present to an outside broker"},
		{"mqtt.key", Gateway, text(&c.MQTT.Key, nil), "its private key"},
		{"mqtt.ca", Gateway, text(&c.MQTT.CA, nil), "CA that devices must have certificates from, or that an outside broker has its own from"},

		{"billing.window", rules, duration(&b.Window, 100*time.Millisecond, 24*time.Hour), "length of a billing window"},
		{"billing.allowance", rules, size(&c.allowance, 0, math.MaxInt64), "free bytes in each window, without [[tariff]]"},
		{"billing.price_per_mb", rules, price(&c.price), "price of each MB above the allowance, without [[tariff]]"},
		{"billing.currency", rules, text(&c.currency, notEmpty), "currency of that price"},
		{"billing.time", rules, choice(&b.Time, billing.ByProcessing, billing.ByArrival, billing.ByDevice), "which window a heartbeat is billed in"},
		{"billing.max_backlog", rules, duration(&b.MaxBacklog, time.Second, year), "nothing is moved back further than this"},
		{"billing.spread", rules, spreading{b}, "whether a delta is spread over the time that it covers; auto spreads those of over 15s"},
		{"billing.counter_pace", rules, size(&b.CounterPace, 1, math.MaxInt64), "bytes a minute that a counter may rise by without a second reading to confirm it"},
		{"billing.line_rate", rules, bitRate(&b.LineRate), "a counter's jump that is faster than this is a new baseline, and bills nothing"},
		{"billing.forget_after", Gateway, duration(&b.ForgetAfter, 24*time.Hour, 20*year), "running time after which a silent device is forgotten"},

		{"payload.mode", rules, choice(&c.mode, "delta", "cumulative"), "whether byte counts are deltas or counters"},
		{"payload.counter_bits", rules, whole(&b.CounterBits, 0, 64), "width at which counters wrap; 0 if they do not"},
		{"payload.format", rules, choice(&m.Format, "json", "influx"), "JSON, or line protocol"},
		{"payload.compression", rules, choice(&m.Compression, "none", "gzip"), "how payloads are packed"},
		{"payload.records", rules, text(&m.Records, nil), "path of a nested array or object of heartbeats; @this is the whole payload"},
		{"payload.where", rules, conditions{&c.where}, "paths and patterns that a record must match, or be skipped"},
		{"payload.device_id", rules, text(&m.DeviceID, notEmpty), "path of the device id, topic:N for the topic's Nth level, or key: for the record's name"},
		{"payload.id_case", rules, choice(&m.IDCase, "keep", "lower", "upper"), "how device ids are folded"},
		{"payload.check_topic", rules, boolean(&c.checkTopic), "reject a heartbeat whose id differs from the one in its topic"},
		{"payload.timestamp", rules, text(&m.Timestamp, nil), "path of the timestamp; empty for devices with no clock"},
		{"payload.timestamp_unit", rules, choice(&c.unit, "auto", "s", "ms", "us", "ns"), "unit of a numeric timestamp"},
		{"payload.time_zone", rules, text(&m.TimeZone, nil), "zone of timestamps that name none, such as Asia/Shanghai"},
		{"payload.up_bytes", rules, text(&m.Up, nil), "path of the bytes sent; empty if down_bytes holds one total"},
		{"payload.down_bytes", rules, text(&m.Down, nil), "path of the bytes received; empty if up_bytes holds one total"},
		{"payload.unit", rules, text(&m.Unit, nil), "what the counts are in, if not whole bytes: B, kB, MB, GB, KiB, MiB, GiB or bit"},
		{"payload.absent", rules, choice(&m.Absent, "reject", "zero"), "what a count that is left out means"},
		{"payload.seq", rules, text(&m.Seq, nil), "path of the optional sequence number"},
		{"payload.boot_id", rules, text(&m.BootID, nil), "path of the optional boot id"},
		{"payload.event_id", rules, text(&m.EventID, nil), "path of an id that a heartbeat shares only with its retries"},
		{"payload.counter", rules, text(&m.Counter, nil), "path of the counter's name, topic:N or key:, for devices with several"},

		{"limits.payload", rules, size(&c.maxPayload, 64, 512<<10), "largest payload"},
		{"limits.nesting", rules, whole(&m.MaxNesting, 1, 1000), "deepest nesting in a payload"},
		{"limits.id_length", rules, whole(&m.MaxIDLength, 1, 1024), "longest id, in bytes"},
		{"limits.usage", rules, size(&b.MaxUsage, 1, 1e14), "most bytes in one heartbeat"},
		{"limits.devices", rules, whole(&b.MaxDevices, 1, math.MaxInt32), "most devices known at once"},
		{"limits.connections", Gateway, whole(&c.MQTT.MaxConnections, 1, math.MaxInt32), "most connections to the listener"},

		{"alerts.webhook", servers, text(&c.Alerts.Webhook, optional(webhookURL)), "a URL that gets each alert as a signed POST"},
		{"alerts.webhook_secret_file", servers, text(&c.Alerts.WebhookSecretFile, nil), "a file with the secret to sign with: whsec_ and then base64"},
		{"alerts.topic", Gateway, text(&c.Alerts.Topic, plainTopic), "a topic on the gateway's broker that gets each alert"},
		{"alerts.command", servers, text(&c.Alerts.Command, nil), "path of a program that gets each alert on standard input"},
		{"alerts.timeout", servers, duration(&c.Alerts.Timeout, 100*time.Millisecond, time.Hour), "a delivery that takes longer fails, and is tried again"},

		{"parallelism", rules, whole(&c.Parallelism, 1, keyed.MaxParallelism), "subtasks that meter side by side; rate takes every core unless told"},
		{"journal.linger", Gateway, duration(&c.Linger, time.Millisecond, 2*time.Second), "longest wait before the journal is synced"},
		{"checkpoint.interval", Gateway, duration(&c.Checkpoints.Interval, 10*time.Millisecond, year), "time between checkpoints; a closing window also causes one"},
		{"checkpoint.min_pause", Gateway, duration(&c.Checkpoints.MinPause, 0, year), "least time from one checkpoint's end to the next periodic one"},
		{"checkpoint.timeout", Gateway, duration(&c.Checkpoints.Timeout, time.Millisecond, year), "a checkpoint that takes longer fails"},
		{"checkpoint.tolerance", Gateway, whole(&c.Checkpoints.Tolerance, 0, 1000), "checkpoints that may fail in a row before the task does"},
		{"state.backend", Gateway | Recovering, choice(&c.Backend, "memory", "badger"), "where state lives; badger is for more than memory holds"},
		{"state.drop_unmatched", Gateway | Recovering, boolean(&c.DropUnmatched), "drop stored state that this build does not declare"},
		{"restore", Gateway, text(&c.Restore, nil), "a savepoint to fill an empty data directory from"},

		{"retention.evidence", Gateway, duration(&c.Retention.Evidence, time.Second, 20*year), "running time that a free, unflagged window's heartbeats are kept"},
		{"retention.entries", Gateway, duration(&c.Retention.Entries, time.Second, 20*year), "running time that entries are kept"},
		{"retention.budget", Gateway, size(&c.Retention.Budget, 1<<10, math.MaxInt64), "past this size bulky evidence goes first, then the oldest evidence, then the oldest entries; 1GiB on 32 bits"},
		{"retention.rejects", Gateway, size(&c.Retention.Rejects, 1<<10, math.MaxInt64), "room for rejected input; the oldest goes first"},
		{"retention.months", Central, whole(&c.Retention.Months, 0, 1200), "months after its end that a closed month keeps its entries and evidence; 0 is for ever"},
		{"disk.min_free", servers, size(&c.MinFree, 0, math.MaxInt64), "intake stops under this much free space; 0 means a tenth of the disk, from 24MiB to 256MiB"},

		{"nats.url", servers | Recovering, text(&c.NATS.URL, nil), "the NATS servers, separated by commas; without any, a gateway has no uplink and central runs its own"},
		{"nats.listen", Central, text(&c.NATS.Listen, address), "address of central's embedded NATS server"},
		{"nats.public_url", Central, text(&c.NATS.PublicURL, optional(checkPublicURL)), "the host and port that gateways reach that server at, for join files; nats.listen if not given"},
		{"nats.public_ca", Central, text(&c.NATS.PublicCA, nil), "CA that nats.cert is from, for join files"},
		{"nats.replicas", Central, whole(&c.NATS.Replicas, 1, 5), "copies of the stream in a NATS cluster"},
		{"nats.username", servers | Recovering, text(&c.NATS.Username, nil), "user name at nats.url; a gateway's id if not given"},
		{"nats.password_file", servers | Recovering, text(&c.NATS.SecretFile, nil), "a file with its password"},
		{"nats.creds_file", servers | Recovering, text(&c.NATS.CredsFile, nil), "a NATS credentials file, in place of a password"},
		{"nats.cert", servers | Recovering, text(&c.NATS.Cert, nil), "certificate of the embedded NATS server, or to present at nats.url"},
		{"nats.key", servers | Recovering, text(&c.NATS.Key, nil), "its private key"},
		{"nats.ca", servers | Recovering, text(&c.NATS.CA, nil), "CA that gateways must have certificates from, or that nats.url has its own from"},
		{"snapshot.interval", Gateway, duration(&c.Snapshot.Interval, 100*time.Millisecond, year), "time between snapshots to central"},
		{"snapshot.keep", Central, whole(&c.Snapshot.Keep, 1, 100), "snapshots kept for each gateway"},
		{"backup.dir", Central, text(&c.Backup.Dir, localFolder), "where central backs itself up; without one it does not"},
		{"backup.interval", Central, duration(&c.Backup.Interval, 100*time.Millisecond, year), "time between backups; a closing or a reissue also causes one"},
		{"backup.keep", Central, whole(&c.Backup.Keep, 1, 10_000), "backups kept"},
		{"clickhouse.url", Central, text(&c.ClickHouseURL, nil), "a ClickHouse DSN; without one central stores in its own Badger ledger"},
		{"clickhouse.password_file", Central, text(&c.ClickHouse.SecretFile, nil), "a file with the password of the DSN's user"},
		{"clickhouse.cert", Central, text(&c.ClickHouse.Cert, nil), "certificate to present to ClickHouse"},
		{"clickhouse.key", Central, text(&c.ClickHouse.Key, nil), "its private key"},
		{"clickhouse.ca", Central, text(&c.ClickHouse.CA, nil), "connect over TLS, and trust this CA"},
		{"central.name", servers | Recovering, text(&c.Central, CheckName), "which central, where several share the gateways on one NATS cluster"},
	}
}
