package warehouse

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
)

// These limits are far past what a gateway makes, and within what both stores take.
const (
	maxText   = 4 << 10
	maxTariff = 4 << 20
	// maxExponent is checked before a price is written, since 1e2000000000 takes 2 GB as text.
	maxExponent = 100
	// maxMonths bounds the parts that one batch makes in ClickHouse, each of which is synced by itself.
	maxMonths = 120
)

// The ClickHouse driver takes times as nanoseconds in 64 bits, and the server none before 1900.
var (
	earliest = time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
	latest   = time.Date(2262, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()
)

// Check refuses a batch that a store could not hold exactly.
func Check(entries []billing.Entry) error {
	checked := map[*billing.Tariff]bool{}
	for i := range entries {
		e := &entries[i]
		if err := checkEntry(e); err != nil {
			return err
		}
		if checked[e.Tariff] {
			continue
		}
		if err := checkTariff(e.Tariff); err != nil {
			return fmt.Errorf("the tariff of entry %s: %w", e.ID, err)
		}
		checked[e.Tariff] = true
	}
	if months := Months(entries); months > maxMonths {
		return fmt.Errorf("its windows lie in %d months, and the limit is %d; the gateway's clock is wrong", months, maxMonths)
	}
	return nil
}

// Months counts the months in UTC that hold the entries' windows.
func Months(entries []billing.Entry) int {
	months := map[int]bool{}
	for i := range entries {
		year, month, _ := entries[i].Window.Begins().Date()
		months[12*year+int(month)] = true
	}
	return len(months)
}

func checkEntry(e *billing.Entry) error {
	isText := func(s string) bool { return len(s) <= maxText && utf8.ValidString(s) }
	w := e.Window
	switch {
	case w.Start < earliest || w.Start >= latest || w.Length <= 0 || w.Length > latest-w.Start:
		return fmt.Errorf("entry %s has a window outside the years 1900 to 2261; the gateway's clock is wrong", e.ID)
	case e.Device == "" || strings.ContainsRune(e.Device, 0) || !isText(e.Device):
		return fmt.Errorf("entry %s has a malformed device id", e.ID)
	case !isText(e.Reason):
		return fmt.Errorf("entry %s has a reason that is not UTF-8 of up to %d bytes", e.ID, maxText)
	case e.Kind > billing.Adjustment || len(e.Flags.Names()) != bits.OnesCount32(uint32(e.Flags)):
		return fmt.Errorf("entry %s has a kind or a flag from a newer meterd; upgrade central", e.ID)
	}
	return nil
}

// checkTariff makes sure that a tariff can be written, and read again.
func checkTariff(t *billing.Tariff) error {
	for i, tier := range t.Tiers {
		if exponent := tier.PricePerMB.Exponent(); exponent < -maxExponent || exponent > maxExponent {
			return fmt.Errorf("tier %d has a price with over %d places", i+1, maxExponent)
		}
	}
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	if len(data) > maxTariff {
		return fmt.Errorf("it takes %d bytes, and the limit is %d", len(data), maxTariff)
	}
	_, err = entrypack.ParseTariff(string(data))
	return err
}
