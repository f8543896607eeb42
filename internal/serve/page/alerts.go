package page

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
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
		{"Alert", "", plain, func(a *pb.Alert) cell { return text(a.GetAlert()) }},
		{"About", "", plain, func(a *pb.Alert) cell { return text(cmp.Or(a.GetDeviceId(), a.GetCustomerId())) }},
		{"What happened", "", plain, func(a *pb.Alert) cell { return text(alertInWords(a)).to(v.usageLink(a)).noting(v.alertPeriod(a)) }},
		{"Raised", "", wideTimed, func(a *pb.Alert) cell { return v.when(a.GetAt()) }},
	}).downloadAs(report.Messages(alerts)), nil
}

// usageLink leads to the usage that an alert counted, or to the last before a silence.
func (v *visit) usageLink(a *pb.Alert) string {
	device, from, to := a.GetDeviceId(), a.GetPeriodStart().AsTime(), a.GetAt().AsTime()
	if device == "" {
		return address("customer", "id", a.GetCustomerId(), "month", from.In(v.Zone).Format(monthLayout))
	}
	if alert.Measure(a.GetMeasure()) == alert.OfSilence {
		return v.windowsUpTo(device, from) + "#minutes"
	}
	end, anchor := to, ""
	switch per := alert.PeriodOf(a.GetPer()); per {
	case books.Hour:
		end, anchor = from.Add(time.Hour), "#minutes"
	case books.Day, books.Month:
		end = v.periodAt(per, from).to
	}
	// The usage of a gateway that was offline is older than its alert, and that of one with a fast clock is newer.
	if to.After(end) || !to.After(from) {
		to = end
	}
	return address("usage", "device", device, "from", stamp(from), "to", stamp(to)) + anchor
}

// windowsUpTo links to a device's page, on the day of a window that ends at an instant.
func (v *visit) windowsUpTo(device string, end time.Time) string {
	return address("device", "id", device, "day", end.Add(-time.Millisecond).In(v.Zone).Format(time.DateOnly), "to", stamp(end))
}

// lastUsage sends the visitor on to a device's page, at its last window in some time.
func (s *Site) lastUsage(v *visit) (none struct{}, _ error) {
	device := v.query.Get("device")
	from, fromErr := v.instant("from")
	to, toErr := v.instant("to")
	if err := cmp.Or(fromErr, toErr); err != nil {
		return none, err
	}
	if device == "" || from.IsZero() || to.IsZero() {
		return none, fmt.Errorf("%w: this address needs a device, a from and a to", books.ErrInvalid)
	}
	hours, err := s.server.Ledger.GetTotals(v.ctx, &pb.GetTotalsRequest{
		Filter: &pb.EntryFilter{DeviceId: device, From: api.Timestamp(from), To: api.Timestamp(to)}, Period: pb.Period_PERIOD_HOUR,
	})
	if err != nil {
		return none, err
	}
	for _, hour := range hours.GetTotals() {
		if start := hour.GetPeriodStart().AsTime(); start.After(from) {
			from = start
		}
	}
	v.refreshes = false // There is nothing to show meanwhile.
	entries, err := s.listEntries(v, device, from, to)
	if err != nil {
		return none, err
	}
	if len(entries) == 0 {
		return none, redirect(address("device", "id", device, "day", from.In(v.Zone).Format(time.DateOnly)))
	}
	return none, redirect(v.windowsUpTo(device, slices.MaxFunc(entries, byWindowStart).GetWindowEnd().AsTime()))
}

func byWindowStart(a, b *pb.Entry) int {
	return a.GetWindowStart().AsTime().Compare(b.GetWindowStart().AsTime())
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
	v.subject = subject{cmp.Or(of.device, of.customer), v.untilToday()}
	t, err := s.alertTable(v, of)
	if err != nil {
		return alertsView{}, err
	}
	return alertsView{cmp.Or(of.device, of.customer), t.Count >= shownAlerts, t}, nil
}
