// Package roundtrip checks that every field of an entry reaches every form that an entry takes.
package roundtrip

import (
	"encoding/json"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	"github.com/meterd/meterd/internal/testing/testenv"
)

// hidden are the fields that users do not see.
var hidden = []string{"Stamps.First", "Stamps.Last", "Stamps.Boot", "Corrects"}

func plain() billing.Entry {
	return billing.Entry{
		ID: billing.EntryID{Gateway: "gw", Epoch: 1, Seq: 1}, Device: "pump",
		Window: billing.Window{Start: 60_000, Length: 60_000}, Tariff: new(billing.DefaultTariff()),
	}
}

// variants returns, for each field of an entry, the plain entry with only that field changed.
func variants(t *testing.T) map[string]billing.Entry {
	all := map[string]billing.Entry{}
	var e billing.Entry
	var walk func(name string, field reflect.Value)
	walk = func(name string, field reflect.Value) {
		e = plain()
		switch {
		case field.Kind() == reflect.Struct:
			for i := range field.NumField() {
				walk(name+"."+field.Type().Field(i).Name, field.Field(i))
			}
			return
		case field.CanUint():
			field.SetUint(field.Uint() + 1)
		case field.CanInt():
			field.SetInt(field.Int() + 1)
		case field.Kind() == reflect.String:
			field.SetString(field.String() + "x")
		case name == ".Tariff":
			e.Tariff.Name += "x"
		default:
			t.Fatalf("teach this test to change %s", name)
		}
		all[name[1:]] = e
	}
	walk("", reflect.ValueOf(&e).Elem())
	return all
}

func requireSame(t *testing.T, want billing.Entry, got []billing.Entry, form string) {
	t.Helper()
	require.Len(t, got, 1, form)
	// Equal prices may differ in memory, and never in JSON.
	require.Equal(t, string(entrypack.TariffJSON(want.Tariff)), string(entrypack.TariffJSON(got[0].Tariff)), form)
	got[0].Tariff = want.Tariff
	require.Equal(t, want, got[0], form)
}

func TestEveryFieldOfAnEntryReachesEveryForm(t *testing.T) {
	for field, e := range variants(t) {
		unpacked, err := entrypack.Decode(entrypack.Encode([]billing.Entry{e}))
		require.NoError(t, err)
		requireSame(t, e, unpacked, field+" in a pack")

		embedded, err := warehouse.OpenBadger(t.TempDir(), slog.New(slog.DiscardHandler))
		require.NoError(t, err)
		requireSame(t, e, throughStore(t, embedded, e), field+" in the embedded store")
		require.NoError(t, embedded.Close())

		if !slices.Contains(hidden, field) {
			require.NotEqual(t, printed(t, plain()), printed(t, e), "%s in the proto and the output", field)
		}
	}
	t.Run("ClickHouse", func(t *testing.T) {
		server := testenv.StartClickHouse(t)
		store, err := warehouse.OpenClickHouse(server.URL, warehouse.Login{})
		require.NoError(t, err)
		defer func() { require.NoError(t, store.Close()) }()
		require.NoError(t, store.Prepare(t.Context()))
		sql := server.Connect()
		inView := func(e billing.Entry, field string) (row string) {
			require.NoError(t, sql.Exec(t.Context(), "TRUNCATE TABLE entries_raw"))
			requireSame(t, e, throughStore(t, store, e), field+" in entries_raw")
			require.NoError(t, sql.QueryRow(t.Context(), "SELECT toString(tuple(*)) FROM entries").Scan(&row))
			return row
		}
		unchanged := inView(plain(), "nothing")
		for field, e := range variants(t) {
			if row := inView(e, field); !slices.Contains(hidden, field) {
				require.NotEqual(t, unchanged, row, "%s in the entries view", field)
			}
		}
	})
}

func throughStore(t *testing.T, store warehouse.Store, e billing.Entry) []billing.Entry {
	require.NoError(t, store.Insert(t.Context(), []billing.Entry{e}))
	stored, err := store.Log(t.Context(), billing.EntryID{Gateway: e.ID.Gateway, Epoch: e.ID.Epoch}, e.ID.Seq, 10)
	require.NoError(t, err)
	return stored
}

func printed(t *testing.T, e billing.Entry) string {
	var out strings.Builder
	require.NoError(t, report.One(&out, report.JSON, report.Proto(api.Entry(&e))))
	require.True(t, json.Valid([]byte(out.String())))
	return out.String()
}
