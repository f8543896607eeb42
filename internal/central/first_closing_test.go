package central

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
)

// billedInMayAndJune returns a central with an entry in each of those months of 2024, and a monthly plan that was applied long after.
func billedInMayAndJune(t *testing.T) *Central {
	s := openCentral(t, "")
	d := newDraft("gw", 2)
	d.Mark = time.Now()
	d.each(func(i int, e *billing.Entry) {
		e.Window.Start = time.Date(2024, time.May+time.Month(i), 20, 0, 0, 0, 0, time.UTC).UnixMilli()
	})
	take(t, s, d.letter(t))
	application := &catalogs.Application{}
	fmt.Fprint(&application.TOML, "time_zone = 'UTC'\n[[tariff]]\nname = 'a'\ncurrency = 'CNY'\nper = 'month'\nfee = 8\n",
		"[[customer]]\nid = 'acme'\ndevices = [{ match = '*' }]")
	_, err := s.months.Apply(t.Context(), application)
	require.NoError(t, err)
	return s
}

func TestTheFirstClosingDropsNoEarlierInvoices(t *testing.T) {
	s := billedInMayAndJune(t)
	closeMonth := func(name string) error {
		_, err := s.months.Close(t.Context(), months.Closing{Month: name})
		return err
	}
	err := closeMonth("2024-06")
	require.ErrorIs(t, err, books.ErrRefused)
	require.ErrorContains(t, err, "close 2024-05 first")
	require.NoError(t, closeMonth("2024-05"), "April has no entry")
	require.NoError(t, closeMonth("2024-06"))

	overrode, err := billedInMayAndJune(t).months.Close(t.Context(), months.Closing{Month: "2024-07", Force: true})
	require.NoError(t, err)
	require.Len(t, overrode, 1)
	require.Contains(t, overrode[0], "skips the entries of 2024-05 to 2024-06")
}
