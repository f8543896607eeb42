package testenv

import (
	"context"
	"crypto/rand"
	"net"
	"net/url"
	"os"
	"testing"

	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
	"github.com/stretchr/testify/require"
)

// clickHouseVariable may hold the DSN of a full server, which the tests then use, in databases of their own.
const clickHouseVariable = "TEST_CLICKHOUSE_URL"

// serveForAnHour makes clickhouse local a server, for as long as its query lasts.
const serveForAnHour = `SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP;
	SELECT sleep(1) FROM numbers(3600) SETTINGS max_block_size=1, function_sleep_max_microseconds_per_block=0 FORMAT Null`

// ClickHouse is a real ClickHouse engine, and the name of a database that does not exist yet.
type ClickHouse struct {
	// URL is the database's DSN, and HTTPURL is the same over HTTP. With a full server both are the variable's.
	// The local engine's native port aborts the process on some cut connections, so tests that kill a client use HTTP.
	URL, HTTPURL string
	Database     string

	t     testing.TB
	local *Daemon // nil with a full server
	http  string
	// link stands in for killing a full server, which is not the tests' to kill.
	link *Proxy
}

// StartClickHouse starts the engine that scripts/install-clickhouse installs.
func StartClickHouse(t testing.TB) *ClickHouse {
	t.Helper()
	if dsn := os.Getenv(clickHouseVariable); dsn != "" {
		return borrowClickHouse(t, dsn)
	}
	native, http := Addr(t), Addr(t)
	host, nativePort, _ := net.SplitHostPort(native)
	_, httpPort, _ := net.SplitHostPort(http)
	c := &ClickHouse{URL: "clickhouse://" + native + "/meterd", HTTPURL: "http://" + http + "/meterd", Database: "meterd", t: t, http: http}
	c.local = NewDaemon(t, Program(t, "clickhouse-local"),
		"--path="+t.TempDir(), "--listen_host="+host, "--tcp_port="+nativePort, "--http_port="+httpPort, "--query", serveForAnHour)
	c.Start()
	return c
}

func borrowClickHouse(t testing.TB, dsn string) *ClickHouse {
	t.Helper()
	u, err := url.Parse(dsn)
	require.NoError(t, err, clickHouseVariable)
	admin, database := connectClickHouse(t, dsn), "meterd_test_"+rand.Text()[:10]
	t.Cleanup(func() { require.NoError(t, admin.Exec(context.Background(), "DROP DATABASE IF EXISTS "+database)) })
	link := StartProxy(t, u.Host)
	u.Host, u.Path = link.Addr, "/"+database
	return &ClickHouse{URL: u.String(), HTTPURL: u.String(), Database: database, t: t, link: link}
}

// Another names a second database on the same engine, which stays the first one's to start and kill.
func (c *ClickHouse) Another(t testing.TB) *ClickHouse {
	t.Helper()
	if c.local == nil {
		return StartClickHouse(t)
	}
	suffix := "_" + rand.Text()[:10]
	return &ClickHouse{URL: c.URL + suffix, HTTPURL: c.HTTPURL + suffix, Database: c.Database + suffix, t: t}
}

// Start starts the engine again after Kill.
func (c *ClickHouse) Start() {
	c.t.Helper()
	if c.local == nil {
		c.link.Mend()
		return
	}
	c.local.Launch()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	require.NoError(c.t, c.local.AwaitOK(ctx, "http://"+c.http+"/ping"))
}

// Kill is kill -9. A full server only has its link cut.
func (c *ClickHouse) Kill() {
	if c.local == nil {
		c.link.Cut()
		return
	}
	c.local.Kill()
}

// Connect returns a connection for plain SQL. The database must exist by its first use.
func (c *ClickHouse) Connect() driver.Conn { return connectClickHouse(c.t, c.URL) }

func connectClickHouse(t testing.TB, dsn string) driver.Conn {
	t.Helper()
	options, err := clickhouse.ParseDSN(dsn)
	require.NoError(t, err)
	conn, err := clickhouse.Open(options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return conn
}
