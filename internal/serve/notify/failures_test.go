package notify

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	webhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/config"
)

var errRefused = errors.New("refused")

// deliveries is a channel at work. Its receiver knows an alert by the number that raise gave its device.
type deliveries struct {
	*Couriers
	stop func()

	mu       sync.Mutex
	attempts int
	taken    []int
}

func deliver(t *testing.T, list *alertlist.List, answer func(device int) error) *deliveries {
	d := &deliveries{}
	var err error
	d.Couriers, err = NewCouriers(list, &config.Alerts{Timeout: time.Second}, slog.New(slog.DiscardHandler), Channel{name: "command", send: func(_ context.Context, id string, _ []byte) error {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.attempts++
		device, err := strconv.Atoi(strings.Split(id, ":")[1])
		if err = errors.Join(err, answer(device)); err == nil {
			d.taken = append(d.taken, device)
		}
		return err
	}})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	go d.Run(ctx)
	d.stop = func() { cancel(); synctest.Wait() }
	t.Cleanup(d.stop)
	return d
}

// after lets time pass, and returns what happened in it.
func (d *deliveries) after(wait time.Duration) (attempts int, taken []int) {
	time.Sleep(wait)
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	attempts, taken, d.attempts, d.taken = d.attempts, d.taken, 0, nil
	return attempts, taken
}

func refusing(devices ...int) func(int) error {
	return func(device int) error {
		if slices.Contains(devices, device) {
			return errRefused
		}
		return nil
	}
}

func upTo(count int) (numbers []int) {
	for i := range count {
		numbers = append(numbers, i)
	}
	return numbers
}

func TestLaterAlertsPassOneThatIsRefusedWhichComesAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := storeOf(t)
		d := deliver(t, listIn(t, db), refusing(1))
		raise(t, d.list, 0, 5)
		_, taken := d.after(10 * time.Second)
		require.Equal(t, []int{0, 2, 3, 4}, taken)

		attempts, _ := d.after(time.Hour)
		require.InDelta(t, 70, attempts, 30, "it is tried about once a minute")
		raise(t, d.list, 5, 7)
		_, taken = d.after(2 * time.Second)
		require.Equal(t, []int{5, 6}, taken)
		require.Equal(t, []string{"alerts.command is failing, with 1 waiting: refused (alert a:1:19700101T000000Z)"}, d.Problems())
		require.NoError(t, d.list.Prune(time.Now().AddDate(1, 0, 0)))
		var kept []string
		for a, err := range d.list.From(1, false) {
			require.NoError(t, err)
			kept = append(kept, a.Device)
		}
		require.Equal(t, []string{"1"}, kept)

		for _, want := range [][]int{{1}, nil} {
			d.stop()
			d = deliver(t, listIn(t, db), refusing())
			_, taken = d.after(time.Minute)
			require.Equal(t, want, taken)
			require.Empty(t, d.Problems())
		}
	})
}

func TestAlertsGetPastManyThatAreRefused(t *testing.T) {
	const count = 300
	for name, isRefused := range map[string]func(int) bool{
		"the first":    func(i int) bool { return i < 100 },
		"all but last": func(i int) bool { return i < count-1 },
		"both ends":    func(i int) bool { return i < 50 || i >= 250 },
		"every other":  func(i int) bool { return i%2 == 0 },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				accepted := slices.DeleteFunc(upTo(count), isRefused)
				refused := slices.DeleteFunc(upTo(count), func(i int) bool { return !isRefused(i) })
				db := storeOf(t)
				d := deliver(t, listIn(t, db), refusing(refused...))
				raise(t, d.list, 0, count)
				_, taken := d.after(time.Hour)
				require.ElementsMatch(t, accepted, taken)
				raise(t, d.list, count, count+1)
				_, taken = d.after(5 * time.Minute)
				require.Equal(t, []int{count}, taken)

				d.stop()
				_, taken = deliver(t, listIn(t, db), refusing()).after(time.Minute)
				require.Equal(t, refused, taken)
			})
		})
	}
}

func TestAReceiverThatIsDownGetsAFewCallsAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ends := time.Now().Add(time.Hour)
		var failedAt time.Time
		d := deliver(t, listOf(t), func(int) error {
			if time.Now().After(ends) && time.Since(failedAt) > time.Second { // The outage ends in a pause.
				return nil
			}
			failedAt = time.Now()
			return errRefused
		})
		raise(t, d.list, 0, 1000)
		for i := range 1000 {
			raise(t, d.list, 1000+i, 1001+i)
			time.Sleep(time.Second)
		}
		attempts, _ := d.after(time.Until(ends))
		require.Less(t, attempts, 3*60)
		_, taken := d.after(5 * time.Minute)
		require.Equal(t, upTo(2000), taken)
	})
}

func TestAChannelIsSilentForAsLongAsItsReceiverAsks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := deliver(t, listOf(t), func(device int) error {
			if device == 0 {
				return holdError{errRefused, 10 * time.Minute}
			}
			return nil
		})
		raise(t, d.list, 0, 3)
		attempts, _ := d.after(10*time.Minute - time.Second)
		require.Equal(t, 1, attempts)
		attempts, _ = d.after(2 * time.Second)
		require.Equal(t, 1, attempts)
		_, taken := d.after(time.Hour)
		require.Equal(t, []int{1, 2}, taken, "they pass an alert that is always answered so")
	})
}

func TestAReceiverThatIsGoneGetsNothingUntilARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := storeOf(t)
		d := deliver(t, listIn(t, db), func(int) error { return errGone })
		raise(t, d.list, 0, 2)
		time.Sleep(time.Minute)
		raise(t, d.list, 2, 3)
		attempts, _ := d.after(time.Hour)
		require.Equal(t, 1, attempts)
		require.Regexp(t, "3 waiting: it answered 410 Gone.*restart", d.Problems())
		d.stop()
		_, taken := deliver(t, listIn(t, db), refusing()).after(time.Minute)
		require.Equal(t, upTo(3), taken)
	})
}

func TestWhatAWebhooksAnswerAsksFor(t *testing.T) {
	signer, err := webhooks.NewWebhookRaw(make([]byte, 32))
	require.NoError(t, err)
	call := func(status int, retryAfter string) error {
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", "Tue, 10 Mar 2020 09:00:00 GMT")
			w.Header().Set("Retry-After", retryAfter)
			w.WriteHeader(status)
		}))
		defer receiver.Close()
		return webhook(receiver.URL, signer).send(t.Context(), "id", []byte("{}"))
	}
	require.NoError(t, call(http.StatusNoContent, "5"))
	require.ErrorIs(t, call(http.StatusGone, "5"), errGone)
	for _, c := range []struct {
		status     int
		retryAfter string
		hold       time.Duration
	}{
		{503, "120", 2 * time.Minute}, {429, "Tue, 10 Mar 2020 09:05:00 GMT", 5 * time.Minute}, {400, "7", 7 * time.Second},
		{503, "99999999999999999999999", longestHold}, {503, "Tue, 10 Mar 2099 09:00:00 GMT", longestHold},
		{429, "", overloadHold}, {502, "soon", overloadHold}, {504, "-1", overloadHold},
		{500, "", 0}, {503, "Tue, 10 Mar 2020 08:00:00 GMT", 0},
	} {
		err := call(c.status, c.retryAfter)
		require.ErrorContains(t, err, fmt.Sprint("it answered ", c.status))
		held, _ := errors.AsType[holdError](err)
		require.Equal(t, c.hold, held.wait, c)
	}
}
