package rate

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shopspring/decimal"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
)

// outcome is what a file came to.
type outcome struct {
	Summary
	entries  []billing.Entry
	rejected map[int]string
	warnings []string
}

func rateWith(t testing.TB, c *config.Config, in io.Reader) (outcome, error) {
	o := outcome{rejected: map[int]string{}}
	var err error
	o.Summary, err = Run(t.Context(), in, c, nil, Listener{
		Entry:    func(e *billing.Entry) error { o.entries = append(o.entries, *e); return nil },
		Rejected: func(line int, cause string) { o.rejected[line] = cause },
		Warning:  func(text string) { o.warnings = append(o.warnings, text) },
	})
	return o, err
}

func total(entries []billing.Entry, match func(*billing.Entry) bool) (bytes uint64, amount billing.Money) {
	for i := range entries {
		if e := &entries[i]; match == nil || match(e) {
			bytes, amount = bytes+e.Bytes()-e.Withdrawn(), amount+e.Amount
		}
	}
	return bytes, amount
}

type expectedSum struct {
	Bytes  uint64
	Amount decimal.Decimal
	// Hidden is how many of the bytes may be missing, since the device's fault hid them.
	Hidden uint64 `json:"bytes_hidden"`
}

func (want expectedSum) check(t *testing.T, what string, entries []billing.Entry, match func(*billing.Entry) bool) {
	t.Helper()
	bytes, amount := total(entries, match)
	require.LessOrEqual(t, bytes, want.Bytes, "bytes of %s", what)
	require.GreaterOrEqual(t, bytes+want.Hidden, want.Bytes, "bytes of %s", what)
	require.Equal(t, want.Amount.String(), amount.Decimal().String(), "amount of %s", what)
}

func TestCases(t *testing.T) {
	dirs, err := filepath.Glob("testdata/*/*")
	require.NoError(t, err)
	require.NotEmpty(t, dirs)
	for _, dir := range dirs {
		t.Run(dir[len("testdata/"):], func(t *testing.T) {
			var want struct {
				expectedSum
				Exit    int
				Message string
				Month   string
				Windows []struct {
					expectedSum
					Device string    `json:"device_id"`
					Start  time.Time `json:"window_start"`
				}
			}
			expected, err := os.ReadFile(filepath.Join(dir, "expected.json"))
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(expected, &want))
			if want.Month != "" {
				return // A case with a catalog goes through the command, in e2e.
			}

			flags, settings := pflag.NewFlagSet("", pflag.ContinueOnError), filepath.Join(dir, "meterd.toml")
			loader := config.NewLoader(config.Rating, flags)
			if _, err := os.Stat(settings); err != nil {
				settings = os.DevNull
			}
			require.NoError(t, flags.Set("config", settings))
			c, err := loader.Load()
			require.NoError(t, err)
			input, err := os.ReadFile(filepath.Join(dir, "input.jsonl"))
			require.NoError(t, err)
			got := rateAtEachParallelism(t, c, string(input))

			require.Equal(t, want.Exit == 3, got.Rejected > 0, "rejected: %v", got.rejected)
			require.Contains(t, fmt.Sprint(got.rejected), want.Message)
			want.check(t, "the file", got.entries, nil)
			for _, w := range want.Windows {
				w.check(t, w.Device+" at "+w.Start.String(), got.entries, func(e *billing.Entry) bool {
					return e.Device == w.Device && e.Window.Begins().Equal(w.Start)
				})
			}
		})
	}
}
