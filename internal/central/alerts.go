package central

import (
	"context"
	"time"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/central/alerts"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/notify"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// alerting is central's own list of alerts, what raises them, and what delivers them.
type alerting struct {
	list     *alertlist.List
	watch    *alerts.Watch
	couriers *notify.Couriers
}

func (s *Central) openAlerts() (err error) {
	a := &s.alerts
	if a.list, err = alertlist.Open(s.db); err != nil {
		return err
	}
	if a.couriers, err = notify.NewCouriers(a.list, &s.config.Alerts, s.logger); err != nil {
		return err
	}
	a.watch, err = alerts.Open(alerts.Config{
		Store: s.entries, Settled: s.settler.Settled, Fleet: s.standing, Bases: s.Bases,
		DB: s.db, List: a.list, Logger: s.logger,
	})
	return err
}

// standing says how far each gateway has billed. It takes the marks first, so that the frontier holds all the entries behind them.
func (s *Central) standing() alerts.Fleet {
	marks := map[string]time.Time{}
	members, _ := s.All()
	for _, m := range members {
		if m.Behind(time.Time{}) {
			marks[m.ID] = time.Time{}
		} else if m.Awaited() {
			marks[m.ID] = m.Mark
		}
	}
	return alerts.Fleet{Marks: marks, Frontier: s.Frontier()}
}

// problems lists what keeps alerts from being raised or delivered. It is empty without [Run].
func (a *alerting) problems() []string {
	if a.watch == nil {
		return nil
	}
	if problem := a.watch.Problem(); problem != "" {
		return append(a.couriers.Problems(), problem)
	}
	return a.couriers.Problems()
}

func (s *Central) alertService() *notify.Service {
	return &notify.Service{List: s.alerts.list, Elsewhere: func(ctx context.Context, req *pb.ListAlertsRequest) (*pb.ListAlertsResponse, error) {
		return relay(ctx, s, req.GetGatewayId(), exchange.Alerts, req, &pb.ListAlertsResponse{})
	}}
}
