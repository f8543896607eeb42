package warehouse

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/meterd/meterd/internal/books"
)

// PutOwners replaces what the views of customers' usage know of each device and month.
func (c *ClickHouse) PutOwners(ctx context.Context, owners []books.Owners) error {
	// A replicated table drops a block that equals an earlier one, which would leave B's owners after catalogs A, B and A.
	ctx = clickhouse.Context(ctx, clickhouse.WithSettings(clickhouse.Settings{"insert_deduplication_token": rand.Text()}))
	batch, err := c.conn.PrepareBatch(ctx,
		"INSERT INTO owners_raw (device_id, utc_month, starts, months, customer_ids, customer_names, tariffs, currencies, credits)")
	if err != nil {
		return err
	}
	defer func() { _ = batch.Close() }() // After Send it only frees the connection.
	for _, o := range owners {
		var starts []int64
		var months, ids, names, tariffs, currencies []string
		var credits []bool
		for _, s := range o.Stretches {
			starts, months = append(starts, s.From), append(months, s.Month)
			ids, names = append(ids, s.CustomerID), append(names, s.CustomerName)
			tariffs, currencies = append(tariffs, s.Tariff), append(currencies, s.Currency)
			credits = append(credits, s.Credited)
		}
		year, month, _ := time.UnixMilli(o.Month).UTC().Date()
		if err := batch.Append(o.Device, uint32(100*year+int(month)), starts, months, ids, names, tariffs, currencies, credits); err != nil {
			return err
		}
	}
	return batch.Send()
}
