package notify

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/kv"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func storeOf(t *testing.T) *kv.DB {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1, Scratch: true})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	return db
}

func listOf(t *testing.T) *alertlist.List { return listIn(t, storeOf(t)) }

func listIn(t *testing.T, db *kv.DB) *alertlist.List {
	list, err := alertlist.Open(db)
	require.NoError(t, err)
	return list
}

func raise(t *testing.T, list *alertlist.List, from, to int) {
	var alerts []alert.Alert
	for i := from; i < to; i++ {
		alerts = append(alerts, (&alert.Rule{Name: "a"}).Raise(alert.Subject{Device: fmt.Sprint(i)}, 0, alert.Usage{}, time.Now()))
	}
	require.NoError(t, list.Add(alerts...))
}

func TestAFloodIsDeliveredInOrderAtABoundedRateThroughAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const flood = 100_000
		list, began := listOf(t), time.Now()
		raise(t, list, -5, 0)
		var failedAt time.Time
		delivered, done := 0, make(chan struct{})
		couriers, err := NewCouriers(list, &config.Alerts{Timeout: time.Second}, slog.New(slog.DiscardHandler), Channel{name: "webhook", send: func(ctx context.Context, id string, _ []byte) error {
			// The outage ends in a pause, and not between a retry and the later alert that may pass it.
			if down := time.Since(began); down > time.Minute && down < 10*time.Minute || time.Now().Equal(failedAt) {
				defer func() { failedAt = time.Now() }()
				<-ctx.Done()
				return ctx.Err()
			}
			if id != fmt.Sprintf("a:%d:19700101T000000Z", delivered) {
				t.Errorf("delivery %d is %s", delivered, id)
			}
			if delivered++; delivered == flood {
				close(done)
			}
			return nil
		}})
		require.NoError(t, err)
		raise(t, list, 0, flood)
		ctx, stop := context.WithCancel(t.Context())
		go couriers.Run(ctx)

		time.Sleep(5 * time.Minute)
		require.Regexp(t, `alerts.webhook is failing, with 9\d{4} waiting: it took longer than alerts.timeout`, couriers.Problems())
		require.NoError(t, list.Prune(time.Now().Add(365*24*time.Hour)))
		<-done
		require.Greater(t, time.Since(began), flood/perSecond*time.Second)
		require.Empty(t, couriers.Problems())
		stop()
		synctest.Wait()
	})
}

func TestPages(t *testing.T) {
	s := &Service{List: listOf(t)}
	raise(t, s.List, 0, 3)
	raise(t, s.List, 0, 3)
	page := func(req *pb.ListAlertsRequest) string {
		resp, err := s.ListAlerts(t.Context(), req)
		require.NoError(t, err)
		var devices []string
		for _, a := range resp.GetAlerts() {
			devices = append(devices, a.GetDeviceId())
		}
		return fmt.Sprintf("%v next %s resume %s", devices, resp.GetNextPageToken(), resp.GetResumeToken())
	}
	require.Equal(t, "[0 1] next 3 resume 3", page(&pb.ListAlertsRequest{PageSize: 2}))
	require.Equal(t, "[2] next  resume 4", page(&pb.ListAlertsRequest{PageToken: "3"}))
	require.Equal(t, "[2 1] next 1 resume ", page(&pb.ListAlertsRequest{PageSize: 2, NewestFirst: true}))
	require.Equal(t, "[1] next  resume 4", page(&pb.ListAlertsRequest{DeviceId: "1"}))
}
