package warehouse

import (
	"cmp"
	"context"
	"crypto/tls"
	"embed"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/kv"
)

// migrations run in the order of their names. After a crash a statement may run twice, which must be harmless.
//
//go:embed migrations/*.sql
var migrations embed.FS

// ClickHouse is a Store in a ClickHouse database.
type ClickHouse struct {
	options *clickhouse.Options
	conn    driver.Conn
	sums    summaries
}

// Login holds what is better kept out of a DSN. Each part that is set overrides the DSN's.
type Login struct {
	Password string
	TLS      *tls.Config
}

// OpenClickHouse reads the DSN. It connects when first used.
func OpenClickHouse(dsn string, login Login) (*ClickHouse, error) {
	options, err := clickhouse.ParseDSN(dsn)
	if err != nil {
		// The driver's message would repeat the DSN, password and all.
		return nil, errors.New("it is not a DSN such as clickhouse://127.0.0.1:9000/meterd or https://host:8443/meterd?secure=true")
	}
	if login.TLS != nil && options.Protocol == clickhouse.HTTP && options.TLS == nil {
		// The driver would go by the scheme, and send in the clear.
		return nil, errors.New("with a certificate or CA, write https:// and add ?secure=true")
	}
	options.Auth.Password = cmp.Or(login.Password, options.Auth.Password)
	options.TLS = cmp.Or(login.TLS, options.TLS)
	options.MaxCompressionBuffer = cmp.Or(options.MaxCompressionBuffer, 1<<20) // Each connection keeps this buffer, of 10 MiB by default.
	settings := clickhouse.Settings{
		"async_insert":                                0, // An insert must be on disk when it returns.
		"max_partitions_per_insert_block":             0, // A batch over the default of 100 would fail on every retry.
		"do_not_merge_across_partitions_select_final": 1, // An entry's copies share a partition.
		"use_skip_indexes_if_final":                   1, // Before 25.6 it is off, and reading a log scans the table.
		"optimize_move_to_prewhere_if_final":          1, // Rows that the sorting key rules out are dropped before they are deduplicated.
	}
	if _, given := options.Settings["select_sequential_consistency"]; given {
		settings["insert_quorum_parallel"] = 0 // Sequential consistency does not hold with parallel quorum inserts.
	}
	maps.Copy(settings, options.Settings)
	settings["async_insert"] = 0
	options.Settings = settings
	conn, err := clickhouse.Open(options)
	return &ClickHouse{options: options, conn: conn}, err
}

// Close closes the connections.
func (c *ClickHouse) Close() error { return c.conn.Close() }

// Prepare creates the database if it is missing, and applies the migrations that it lacks.
func (c *ClickHouse) Prepare(ctx context.Context) error {
	if err := c.createDatabase(ctx); err != nil {
		return fmt.Errorf("reach ClickHouse at %s: %w", strings.Join(c.options.Addr, ", "), err)
	}
	if err := c.conn.Exec(ctx, `CREATE TABLE IF NOT EXISTS meterd_migrations (number UInt32) ENGINE = ReplacingMergeTree ORDER BY number`); err != nil {
		return err
	}
	var applied uint32
	if err := c.conn.QueryRow(ctx, `SELECT max(number) FROM meterd_migrations`).Scan(&applied); err != nil {
		return err
	}
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	if int(applied) > len(files) {
		return fmt.Errorf("the ClickHouse schema was %w: it is at migration %d, and this build knows %d", kv.ErrNewer, applied, len(files))
	}
	for i := int(applied); i < len(files); i++ {
		script, err := migrations.ReadFile("migrations/" + files[i].Name())
		if err != nil {
			return err
		}
		for statement := range strings.SplitSeq(fmt.Sprintf("%sINSERT INTO meterd_migrations SELECT %d", script, i+1), ";\n") {
			if err := c.conn.Exec(ctx, statement); err != nil {
				return fmt.Errorf("migration %s: %w", files[i].Name(), err)
			}
		}
	}
	return c.loadSummary(ctx)
}

// createDatabase connects without naming a database, since the server refuses a connection to a missing database.
func (c *ClickHouse) createDatabase(ctx context.Context) error {
	options := *c.options
	options.Auth.Database = ""
	conn, err := clickhouse.Open(&options)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // Nothing is pending on it.
	ctx = clickhouse.Context(ctx, clickhouse.WithParameters(clickhouse.Parameters{"name": c.options.Auth.Database}))
	// A user who may not create databases can still use one that exists, so look for it first.
	var found uint64
	err = conn.QueryRow(ctx, `SELECT count() FROM system.databases WHERE name = {name:String}`).Scan(&found)
	if err != nil || found > 0 || c.options.Auth.Database == "" {
		return err
	}
	return conn.Exec(ctx, `CREATE DATABASE IF NOT EXISTS {name:Identifier}`)
}

// Insert implements Store.
func (c *ClickHouse) Insert(ctx context.Context, entries []billing.Entry) error {
	if err := c.forgetSumsReaching(ctx, entries); err != nil {
		return err
	}
	batch, err := c.conn.PrepareBatch(ctx, "INSERT INTO entries_raw ("+columnNames+")")
	if err != nil {
		return err
	}
	defer func() { _ = batch.Close() }() // After Send it only frees the connection.
	if err := appendEntries(batch, entries); err != nil {
		return err
	}
	return batch.Send()
}
