package warehouse

import (
	"strings"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
)

// row is an entry, with the fields that ClickHouse holds in another form.
type row struct {
	billing.Entry
	start                                  time.Time
	kind, currency, tariffName, tariffJSON string
	flags                                  []string
}

// columns binds each column of entries_raw to its field, for both writing and reading.
func (r *row) columns() []column {
	return []column{
		bind("device_id", &r.Device), bind("window_start", &r.start), bind("window_ms", &r.Window.Length), bind("lap", &r.Window.Lap),
		bind("gateway_id", &r.ID.Gateway), bind("epoch", &r.ID.Epoch), bind("seq", &r.ID.Seq), bind("kind", &r.kind),
		bind("up_bytes", &r.Up), bind("down_bytes", &r.Down), bind("billable_bytes", &r.Billable), bind("heartbeats", &r.Heartbeats),
		bind("amount_nanos", (*int64)(&r.Amount)), bind("currency", &r.currency), bind("tariff", &r.tariffName),
		bind("tariff_json", &r.tariffJSON), bind("flags", &r.flags), bind("reason", &r.Reason),
		bind("first_stamp", &r.Stamps.First), bind("last_stamp", &r.Stamps.Last), bind("boot", &r.Stamps.Boot),
		bind("withdrawn_up_bytes", &r.WithdrawnUp), bind("withdrawn_down_bytes", &r.WithdrawnDown), bind("corrects", &r.Corrects),
	}
}

// column has the driver's untyped forms of a field: a pointer to scan into, and a value to append.
type column struct {
	name   string
	target any
	value  func() any
}

func bind[T any](name string, field *T) column {
	return column{name, field, func() any { return *field }}
}

var columnNames = func() string {
	var names []string
	for _, c := range new(row).columns() {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}()

func appendEntries(batch driver.Batch, entries []billing.Entry) error {
	var r row
	columns, tariffs := r.columns(), map[*billing.Tariff]string{}
	values := make([]any, len(columns))
	for _, e := range entries {
		if tariffs[e.Tariff] == "" {
			tariffs[e.Tariff] = string(entrypack.TariffJSON(e.Tariff))
		}
		r = row{e, e.Window.Begins(), e.Kind.String(), e.Tariff.Currency, e.Tariff.Name, tariffs[e.Tariff], e.Flags.Names()}
		for i, c := range columns {
			values[i] = c.value()
		}
		if err := batch.Append(values...); err != nil {
			return err
		}
	}
	return nil
}

// entryScanner returns a function that reads a row of columnNames.
func entryScanner() func(driver.Rows) (billing.Entry, error) {
	var r row
	var targets []any
	for _, c := range r.columns() {
		targets = append(targets, c.target)
	}
	return func(rows driver.Rows) (_ billing.Entry, err error) {
		r = row{}
		if err := rows.Scan(targets...); err != nil {
			return r.Entry, err
		}
		r.Window.Start = r.start.UnixMilli()
		if r.kind == billing.Adjustment.String() {
			r.Kind = billing.Adjustment
		}
		if r.Flags, err = billing.ParseFlags(r.flags); err != nil {
			return r.Entry, err
		}
		r.Tariff, err = entrypack.ParseTariff(r.tariffJSON)
		return r.Entry, err
	}
}
