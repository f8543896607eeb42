package central

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/accounts"
	"github.com/meterd/meterd/internal/storage/kv"
)

// billedSince returns a central with an entry in May and in June of 2024, whose monthly plan was applied at an instant.
func billedSince(t *testing.T, applied time.Time) *Central {
	s := openCentral(t, "")
	d := newDraft("gw", 2)
	d.Mark = time.Now()
	d.each(func(i int, e *billing.Entry) {
		e.Window.Start = time.Date(2024, time.May+time.Month(i), 20, 0, 0, 0, 0, time.UTC).UnixMilli()
	})
	take(t, s, d.letter(t))
	application := &accounts.Application{}
	fmt.Fprint(&application.TOML, "time_zone = 'UTC'\n[[tariff]]\nname = 'a'\ncurrency = 'CNY'\nper = 'month'\nfee = 8\n",
		"[[customer]]\nid = 'acme'\ndevices = [{ match = '*' }]")
	verdict, err := s.accounts.Apply(t.Context(), application)
	require.NoError(t, err)
	verdict.Version.At = applied
	require.NoError(t, kv.PutJSON(s.db, []byte("books/version/000000000001"), verdict.Version))
	s.accounts, err = accounts.Open(s.db, centralFleet{centralBooks{s}}, s.entries, s.statements, quiet)
	require.NoError(t, err)
	return s
}

func TestTheFirstClosingDropsNoEarlierInvoices(t *testing.T) {
	april, june := time.Date(2024, time.April, 30, 0, 0, 0, 0, time.UTC), accounts.Closing{Month: "2024-06"}
	s := billedSince(t, april)
	err := s.accounts.Close(t.Context(), june)
	require.ErrorIs(t, err, books.ErrRefused)
	require.ErrorContains(t, err, "close 2024-05 first")
	require.NoError(t, s.accounts.Close(t.Context(), accounts.Closing{Month: "2024-05"}), "April has no invoice")
	require.NoError(t, s.accounts.Close(t.Context(), june))

	require.NoError(t, billedSince(t, april).accounts.Close(t.Context(), accounts.Closing{Month: june.Month, Force: true}))
	require.NoError(t, billedSince(t, april.AddDate(0, 0, 40)).accounts.Close(t.Context(), june), "May was before the catalog")
}
