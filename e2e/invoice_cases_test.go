package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/internal/testing/testenv"
)

type invoiceLine struct {
	Kind, Tariff, Amount, Month string
	Devices, Bytes              int64
}

// printedInvoice is a line of meterd invoice --format json.
type printedInvoice struct {
	CustomerID       string `json:"customer_id"`
	Currency, Total  string
	Number           string
	Closed, Complete bool
	WaitingFor       []string `json:"waiting_for"`
	Lines            []invoiceLine
}

type invoiceCase struct {
	dir            string
	Exit           int
	Message, Month string
	Invoices       []printedInvoice
}

func (c invoiceCase) file(name string) string { return filepath.Join(c.dir, name) }

// settings returns the flag for the case's settings file, if it has one.
func (c invoiceCase) settings() []string {
	if _, err := os.Stat(c.file("meterd.toml")); err != nil {
		return nil
	}
	return []string{"--config", c.file("meterd.toml")}
}

var invoiceCases, contractCases = []string{"e2e", "testdata", "invoices"}, []string{"e2e", "testdata", "contracts"}

// eachInvoiceCase runs those of a group's cases that have a catalog.
func eachInvoiceCase(t *testing.T, group []string, test func(*testing.T, invoiceCase)) {
	catalogs, err := filepath.Glob(filepath.Join(testenv.Root(group...), "*", "catalog.toml"))
	require.NoError(t, err)
	require.NotEmpty(t, catalogs)
	for _, catalog := range catalogs {
		c := invoiceCase{dir: filepath.Dir(catalog)}
		t.Run(filepath.Base(c.dir), func(t *testing.T) {
			t.Parallel()
			expected, err := os.ReadFile(c.file("expected.json"))
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(expected, &c))
			test(t, c)
		})
	}
}

// check takes invoices and lines in any order. A line whose amount is zero counts only where the case lists it,
// and the number of devices only where the case gives one.
func (c invoiceCase) check(t *testing.T, got []printedInvoice) {
	t.Helper()
	require.Len(t, got, len(c.Invoices))
	for _, want := range c.Invoices {
		i := slices.IndexFunc(got, func(v printedInvoice) bool { return v.CustomerID == want.CustomerID && v.Currency == want.Currency })
		require.GreaterOrEqual(t, i, 0, "%+v is not among %+v", want, got)
		require.Equal(t, want.Total, got[i].Total)
		require.True(t, got[i].Complete)
		if !slices.ContainsFunc(want.Lines, func(line invoiceLine) bool { return line.Devices != 0 }) {
			for j := range got[i].Lines {
				got[i].Lines[j].Devices = 0
			}
		}
		require.ElementsMatch(t, want.Lines, slices.DeleteFunc(got[i].Lines, func(line invoiceLine) bool {
			return decimal.RequireFromString(line.Amount).IsZero() && !slices.Contains(want.Lines, line)
		}))
	}
}

func TestInvoiceCasesThroughRate(t *testing.T) {
	throughRate := func(t *testing.T, c invoiceCase) {
		args := []string{"rate", c.file("input.jsonl"), "--catalog", c.file("catalog.toml"), "--invoice", c.Month}
		args = append(args, c.settings()...)
		if c.Exit != 0 {
			require.Empty(t, testenv.Expect(t, c.Exit, c.Message, args...).Stdout)
			return
		}
		c.check(t, testenv.Rows[printedInvoice](t, args...))
	}
	eachInvoiceCase(t, invoiceCases, throughRate)
	eachInvoiceCase(t, contractCases, throughRate)
	eachInvoiceCase(t, []string{"internal", "tools", "rate", "testdata", "files"}, throughRate)
}

// onEachStore gives a test a way to describe centrals, each with a store of its own.
func onEachStore(t *testing.T, test func(t *testing.T, newCentral func(*testing.T) *testenv.Server)) {
	t.Run("badger", func(t *testing.T) {
		test(t, func(t *testing.T) *testenv.Server { return testenv.NewCentral(t) })
	})
	t.Run("clickhouse", func(t *testing.T) {
		clickHouse := testenv.StartClickHouse(t)
		test(t, func(t *testing.T) *testenv.Server {
			return testenv.NewCentral(t, "--clickhouse-url", clickHouse.Another(t).HTTPURL)
		})
	})
}

// testsBegan keeps monthsAgo the same though a month ends during a test.
var testsBegan = time.Now()

// monthsAgo returns the first day of a month that is past.
func monthsAgo(months int) time.Time {
	year, month, _ := testsBegan.UTC().Date()
	return time.Date(year, month-time.Month(months), 1, 0, 0, 0, 0, time.UTC)
}

// backdatingGateway describes one that bills a heartbeat in the second of its timestamp, up to a year back.
func backdatingGateway(t *testing.T, central *testenv.Server, id string) *testenv.Server {
	return uplinked(t, central.NATS, id, "--billing-time", "device", "--billing-max-backlog", "366d", "--billing-forget-after", "366d")
}

// madeRecent returns a copy of the case with every date moved by whole months, so that a gateway believes its timestamps.
// The new month has as many days, and the same offset in the catalog's zone.
func (c invoiceCase) madeRecent(t *testing.T) invoiceCase {
	const layout = "2006-01"
	month, err := time.Parse(layout, c.Month)
	require.NoError(t, err)
	toml, err := os.ReadFile(c.file("catalog.toml"))
	require.NoError(t, err)
	zone, err := time.LoadLocation(string(regexp.MustCompile(`time_zone = "(.*)"`).FindSubmatch(toml)[1]))
	require.NoError(t, err)
	lastNoon := func(first time.Time) string {
		return first.AddDate(0, 1, 0).Add(-12 * time.Hour).In(zone).Format("02 -0700")
	}
	ago := 3
	for lastNoon(monthsAgo(ago)) != lastNoon(month) {
		ago++
	}
	var moves []string
	for offset := -1; offset <= 1; offset++ {
		moves = append(moves, month.AddDate(0, offset, 0).Format(layout), monthsAgo(ago-offset).Format(layout))
	}
	move, recent := strings.NewReplacer(moves...), c
	recent.dir, recent.Month = t.TempDir(), move.Replace(c.Month)
	files, err := os.ReadDir(c.dir)
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(c.file(file.Name()))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(recent.file(file.Name()), []byte(move.Replace(string(text))), 0o600))
	}
	return recent
}

// meter sends the case's heartbeats, and waits until central has their entries.
func (c invoiceCase) meter(t *testing.T, g *testenv.Server) {
	input, err := os.ReadFile(c.file("input.jsonl"))
	require.NoError(t, err)
	publisher, total := testenv.Connect(t, g.Broker), uint64(0)
	for line := range strings.Lines(string(input)) {
		publisher.Send(gjson.Get(line, "device_id").Str, line)
		total += gjson.Get(line, "up_bytes").Uint() + gjson.Get(line, "down_bytes").Uint()
	}
	g.AwaitBytes(total)
	awaitConfirmed(g)
}

func TestInvoiceCasesThroughAGatewayAndCentral(t *testing.T) {
	onEachStore(t, func(t *testing.T, newCentral func(*testing.T) *testenv.Server) {
		throughCentral := func(t *testing.T, c invoiceCase) {
			c = c.madeRecent(t)
			central := newCentral(t).Start()
			testenv.Expect(t, c.Exit, c.Message, "catalog", "apply", c.file("catalog.toml"), "--addr", central.GRPC)
			if c.Exit != 0 {
				require.Empty(t, testenv.Run(t, "catalog", "history", "--addr", central.GRPC).Stdout)
				return
			}
			g := backdatingGateway(t, central, "gw-1")
			g.Args = append(g.Args, c.settings()...)
			c.meter(t, g.Start())
			c.check(t, completeInvoices(central, c.Month))
		}
		eachInvoiceCase(t, invoiceCases, throughCentral)
		if strings.HasSuffix(t.Name(), "/badger") { // Shares come from the catalog, so one store will do.
			eachInvoiceCase(t, contractCases, throughCentral)
		}
	})
}

// completeInvoices waits until a month's invoices are complete.
func completeInvoices(central *testenv.Server, month string) (invoices []printedInvoice) {
	central.T.Helper()
	testenv.Until(central.T, "the invoices are complete", func() bool {
		invoices = testenv.Rows[printedInvoice](central.T, "invoice", "--month", month, "--addr", central.GRPC)
		return len(invoices) > 0 && invoices[0].Complete
	})
	return invoices
}
