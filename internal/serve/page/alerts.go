package page

import (
	"cmp"
	"context"
	"time"

	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// shownAlerts bounds a list. meterd alerts has the older ones.
const shownAlerts = 1000

// alertsOf selects a device's alerts, a customer's, or with neither all.
type alertsOf struct{ device, customer string }

// alertTable lists the latest alerts, newest first.
func (s *Site) alertTable(v *visit, of alertsOf) (*table, error) {
	alerts, err := s.alerts.get(v, of, func(ctx context.Context) (alerts []*pb.Alert, _ error) {
		request := &pb.ListAlertsRequest{DeviceId: of.device, CustomerId: of.customer, NewestFirst: true}
		for {
			request.PageSize = int32(shownAlerts - len(alerts))
			page, err := s.server.Alerts.ListAlerts(ctx, request)
			alerts, request.PageToken = append(alerts, page.GetAlerts()...), page.GetNextPageToken()
			if err != nil || request.GetPageToken() == "" || len(alerts) >= shownAlerts {
				return alerts, err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return newTable(v, "alerts", alerts, []column[*pb.Alert]{
		{"", "id", plain, func(a *pb.Alert) cell { return text(a.GetId()) }},
		{"Alert", "alert", plain, func(a *pb.Alert) cell { return text(a.GetAlert()) }},
		{"About", "", plain, v.alertSubject},
		{"", "device_id", plain, func(a *pb.Alert) cell { return text(a.GetDeviceId()) }},
		{"", "customer_id", plain, func(a *pb.Alert) cell { return text(a.GetCustomerId()) }},
		{"Counted from", "period_start", wideTimed, func(a *pb.Alert) cell { return v.when(a.GetPeriodStart()) }},
		{"Raised", "at", timed, func(a *pb.Alert) cell { return v.when(a.GetAt()) }},
		{"Traffic", "bytes", wideNumeric, func(a *pb.Alert) cell { return traffic(books.NetBytes(a.GetBytes(), 0)) }},
		{"Amount", "amount", numeric, func(a *pb.Alert) cell { return price(moneyOf(a.GetAmount(), "")) }},
	}), nil
}

// alertSubject links to the device on the day, or to the customer in the month, that the alert's period began.
func (v *visit) alertSubject(a *pb.Alert) cell {
	start := a.GetPeriodStart().AsTime().In(v.Zone)
	if device := a.GetDeviceId(); device != "" {
		return text(device).to(address("device", "id", device, "day", start.Format(time.DateOnly)))
	}
	return text(a.GetCustomerId()).to(address("customer", "id", a.GetCustomerId(), "month", start.Format(monthLayout)))
}

// briefAlerts is the latest few, as a part of another page. It is nil while they cannot be read.
func (s *Site) briefAlerts(v *visit, of alertsOf) *table {
	t, err := s.alertTable(v, of)
	v.spare("the alerts", err)
	if err != nil {
		return nil
	}
	return t.brief(address("alerts", "device", of.device, "customer", of.customer))
}

type alertsView struct {
	About  string
	IsCut  bool
	Alerts *table
}

func (s *Site) alertsPage(v *visit) (alertsView, error) {
	v.Title = "Alerts"
	of := alertsOf{v.query.Get("device"), v.query.Get("customer")}
	t, err := s.alertTable(v, of)
	if err != nil {
		return alertsView{}, err
	}
	return alertsView{cmp.Or(of.device, of.customer), t.Count >= shownAlerts, t}, nil
}
