package central

import (
	"context"
	"time"

	"github.com/meterd/meterd/internal/books/alert"
	"github.com/meterd/meterd/internal/central/watch"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/serve/notify"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// alerts are central's own list, what raises them, and what delivers them.
type alerts struct {
	list     *alert.List
	watch    *watch.Watch
	couriers *notify.Couriers
}

func (s *Central) openAlerts() (err error) {
	a := &s.alerts
	if a.list, err = alert.OpenList(s.db); err != nil {
		return err
	}
	if a.couriers, err = notify.NewCouriers(a.list, &s.config.Alerts, s.logger); err != nil {
		return err
	}
	a.watch, err = watch.Open(watch.Config{
		Store: s.entries, Settled: s.accounts.Settled, Fleet: s.standing, Bases: centralFleet{centralBooks{s}}.Bases,
		DB: s.db, List: a.list, Logger: s.logger,
	})
	return err
}

// standing takes the marks first, so that the frontier holds all the entries behind them.
func (s *Central) standing() watch.Fleet {
	marks := map[string]time.Time{}
	members, _ := s.all()
	for _, m := range members {
		if m.behind(time.Time{}) {
			marks[m.ID] = time.Time{}
		} else if m.awaited() {
			marks[m.ID] = m.Mark
		}
	}
	return watch.Fleet{Marks: marks, Frontier: centralFleet{centralBooks{s}}.Frontier()}
}

// problems is empty without [Run].
func (a *alerts) problems() []string {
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
		resp := &pb.ListAlertsResponse{}
		return resp, s.relay(ctx, req.GetGatewayId(), exchange.Alerts, req, resp)
	}}
}
