package page

import (
	"context"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/report"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// shownWindows are in the chart of a device's windows.
const shownWindows = 60

// deviceView is one day of a device, in its month.
type deviceView struct {
	ID                   string
	Day, Month           period
	OfDay, OfMonth       usage
	Days, Hours, Windows chart
	// Earlier and Later link to the windows on each side of those drawn.
	Earlier, Later string
	// LastDay is the latest with any usage.
	LastDay                                       string
	Charged, All, ByDay, ByMonth, Credits, Alerts *table
	// Live is a gateway's part, and Account is central's.
	Live    *liveDevice
	Account *deviceAccount

	credits []rating.Credit
	// drawWindows draws Windows against the allowance of some tiers, such as those of the day's last window. It is nil if there is none.
	drawWindows func([]billing.Tier) chart
	lastWindow  time.Time
}

type historyKey struct{ device, zone string }

// history is all of a device's usage.
type history struct {
	days []figure
	// months are read only where entries are pruned, since the days then need not add up to them.
	months            []figure
	monthsLackEntries bool
}

func (s *Site) readHistory(ctx context.Context, of historyKey) (history, error) {
	by := func(period pb.Period) (*pb.GetTotalsResponse, error) {
		return s.server.Ledger.GetTotals(ctx, &pb.GetTotalsRequest{Filter: &pb.EntryFilter{DeviceId: of.device}, Period: period, TimeZone: of.zone})
	}
	days, err := by(pb.Period_PERIOD_DAY)
	h := history{days: convert(days.GetTotals(), totalFigure)}
	if err != nil || !days.GetCompleteness().GetPruned() {
		return h, err
	}
	months, err := by(pb.Period_PERIOD_MONTH)
	h.months, h.monthsLackEntries = convert(months.GetTotals(), totalFigure), months.GetCompleteness().GetLacksPruned()
	return h, err
}

// entriesKey selects a device's entries by the start of their windows, in Unix milliseconds.
type entriesKey struct {
	device   string
	from, to int64
}

func deviceLink(id string) string { return address("device", "id", id) }

// dayLink leads to a device on the day of an instant.
func (v *visit) dayLink(id string, at time.Time) string {
	return address("device", "id", id, "day", at.In(v.Zone).Format(time.DateOnly))
}

func (s *Site) listEntries(v *visit, device string, from, to time.Time) ([]*pb.Entry, error) {
	return s.entries.get(v, entriesKey{device, from.UnixMilli(), to.UnixMilli()}, func(ctx context.Context) (entries []*pb.Entry, _ error) {
		request := &pb.ListEntriesRequest{Filter: &pb.EntryFilter{DeviceId: device, From: api.Timestamp(from), To: api.Timestamp(to)}, PageSize: 2000}
		for {
			page, err := s.server.Ledger.ListEntries(ctx, request)
			entries, request.PageToken = append(entries, page.GetEntries()...), page.GetNextPageToken()
			if err != nil || request.GetPageToken() == "" {
				return entries, err
			}
		}
	})
}

// device makes the part of a device's page that both servers have. open is the window that is not billed yet, or nil.
func (s *Site) device(v *visit, id string, open *pb.Entry) (d deviceView, _ error) {
	v.Title, v.Tab, d.ID = id, "devices", id
	to, err := v.instant("to")
	if err != nil {
		return d, err
	}
	within := v.now
	if !to.IsZero() {
		within = to.Add(-time.Millisecond)
	}
	if d.Day, err = v.period(books.Day, "day", time.DateOnly, within); err != nil {
		return d, err
	}
	d.Month = v.periodAt(books.Month, d.Day.from)
	v.subject = subject{id, d.Month.Name}
	v.noteOwnBills()
	entries, err := s.listEntries(v, id, d.Day.from, d.Day.to)
	if err != nil {
		return d, err
	}
	windows := merge(convert(entries, entryFigure), sameStart)
	d.OfDay, d.credits = usageOf(windows), s.readCredits(v, id, d.Month)
	markCredited(windows, id, d.credits)
	d.Credits = v.creditTable(convert(d.credits, standingCredit))
	// A window that a credit made free is listed too, since a customer may ask about it.
	charged := filter(windows, func(w figure) bool { return !w.Amount.IsZero() || slices.Contains(w.flags, "credit") })
	windowTable := func(name string, listed []figure) *table {
		t := newTable(v, name, newestFirst(listed), v.windowColumns(id)).totalling(usageOf(listed).Charged)
		t.when = d.Day.Name
		return t.downloadAs(report.Entries(entriesOf(listed, entries)))
	}
	d.Charged, d.All = windowTable("charged", charged), windowTable("windows", windows)
	if open.GetHeartbeats() == 0 || !d.Day.IsNow {
		open = nil
	}
	d.drawDay(v, entries, windows, open, to)
	d.Alerts = s.briefAlerts(v, alertsOf{device: id})

	key := historyKey{id, v.Zone.String()}
	past, err := s.histories.get(v, key, func(ctx context.Context) (history, error) { return s.readHistory(ctx, key) })
	v.spare("the other days", err)
	if err == nil {
		d.addHistory(v, past, windows)
	}
	if d.ByMonth != nil {
		s.downloadTotals(v, d.ByDay, id, d.Month)
		s.downloadTotals(v, d.ByMonth, id, period{})
	}
	return d, nil
}

func (v *visit) windowColumns(device string) []column[figure] {
	gateways := column[figure]{"Gateway", "", wide, func(w figure) cell { return text(gatewayNames(w.gateways)) }}
	if !v.IsCentral {
		gateways.title = ""
	}
	return figureColumns(column[figure]{"Window", "", plain, func(w figure) cell {
		return v.moment(w.start).to(windowLink(device, w.start)).flagged(w.flags...).noting(w.creditReason)
	}}, gateways, column[figure]{"Entries", "", wideNumeric, func(w figure) cell { return count(w.entries) }})
}

// figureColumns adds a figure's traffic and charge to the first columns.
func figureColumns(first ...column[figure]) []column[figure] {
	return append(first, []column[figure]{
		{"Traffic", "", numeric, func(f figure) cell { return traffic(f.bytes) }},
		{"Charged", "", numeric, func(f figure) cell { return price(f.money) }},
	}...)
}

// drawDay draws the day by the hour, and the windows that end at to or, by default, with the day's last.
func (d *deviceView) drawDay(v *visit, entries []*pb.Entry, windows []figure, open *pb.Entry, to time.Time) {
	// Central's own adjustments repeat a gateway's window, so they tell nothing of its length or allowance.
	billed := filter(entries, func(e *pb.Entry) bool { return e.GetGatewayId() != books.CentralID })
	drawn := windows
	if open != nil {
		billed, drawn = append(billed, open), merge(append(slices.Clone(windows), entryFigure(open)), sameStart)
	}
	if len(billed) == 0 {
		return
	}
	last := slices.MaxFunc(billed, byWindowStart)
	end := last.GetWindowEnd().AsTime()
	length := end.Sub(last.GetWindowStart().AsTime())
	if to.IsZero() {
		to = end
	}
	from := to.Add(-shownWindows * length)
	upTo := func(end time.Time) string {
		return address("device", "id", d.ID, "day", d.Day.Name, "to", stamp(end)) + "#minutes"
	}
	if drawn[0].start.Before(from) {
		d.Earlier = upTo(from)
	}
	if to.Before(end) {
		d.Later = upTo(to.Add(shownWindows * length))
	}

	place := func(start time.Time) point {
		p := point{slot: int(start.Sub(from) / length), title: v.Moment(start), link: windowLink(d.ID, start)}
		if open != nil && start.Equal(open.GetWindowStart().AsTime()) {
			p.title, p.link, p.class = p.title+", still open", "", "open"
		}
		return p
	}
	d.lastWindow, d.drawWindows = last.GetWindowStart().AsTime(), func(tiers []billing.Tier) chart {
		c := drawUsage(between(drawn, from, to), shownWindows, freeBytes(tiers), "", place)
		c.From, c.To = v.Moment(from), to.In(v.Zone).Format(time.TimeOnly)
		return c
	}
	d.Windows = d.drawWindows(convert(last.GetTiers(), func(t *pb.Tier) billing.Tier {
		return billing.Tier{Above: t.GetAboveBytes(), PricePerMB: moneyOf(t.GetPricePerMb(), "").Amount}
	}))

	hours := merge(windows, func(at time.Time) time.Time { return d.Day.from.Add(at.Sub(d.Day.from).Truncate(time.Hour)) })
	d.Hours = drawUsage(hours, int((d.Day.to.Sub(d.Day.from)+time.Hour-1)/time.Hour), 0, " an hour", func(hour time.Time) point {
		own := between(windows, hour, hour.Add(time.Hour))
		p := point{slot: int(hour.Sub(d.Day.from) / time.Hour), title: hour.Format("15:04"), link: upTo(own[len(own)-1].start.Add(length))}
		if hour.Before(to) && !hour.Add(time.Hour).Before(to) {
			p.class = "chosen"
		}
		return p
	})
	d.Hours.From, d.Hours.To = "00:00", "24:00"
}

// freeBytes returns where the first tier with a price starts, or 0 if none has one.
func freeBytes(tiers []billing.Tier) uint64 {
	if i := slices.IndexFunc(tiers, func(t billing.Tier) bool { return t.PricePerMB.IsPositive() }); i >= 0 {
		return tiers[i].Above
	}
	return 0
}

// addHistory adds the month and the months. The chosen day is taken from its windows, which may be newer than days.
func (d *deviceView) addHistory(v *visit, past history, windows []figure) {
	others := filter(past.days, func(f figure) bool { return !f.start.Equal(d.Day.from) })
	days := merge(slices.Concat(others, windows), func(at time.Time) time.Time { return v.startOf(books.Day, at) })
	months := past.months
	if len(months) == 0 {
		months = days
	}
	months = merge(months, func(at time.Time) time.Time { return v.startOf(books.Month, at) })
	if past.monthsLackEntries && v.IsCentral {
		v.Lacks = "The detail of old months is gone. Where their sums cannot be divided, as at a change of owner, these months lack them."
	} else if past.monthsLackEntries {
		v.Lacks = "This gateway no longer has its oldest entries, and has no sums of them. Their months, days and windows lack them."
	}
	if len(months) == 0 {
		return
	}
	dayLink := func(day time.Time) string { return v.dayLink(d.ID, day) }
	if len(days) > 0 {
		d.LastDay = days[len(days)-1].start.Format(time.DateOnly)
	}
	ofMonth := between(days, d.Month.from, d.Month.to)
	d.OfMonth = usageOf(between(months, d.Month.from, d.Month.to))
	d.Days = v.drawDays(ofMonth, d.Month, func(day time.Time) point {
		if day.Equal(d.Day.from) {
			return point{link: dayLink(day), class: "chosen"}
		}
		return point{link: dayLink(day)}
	})
	d.ByDay = newTable(v, "days", newestFirst(ofMonth), figureColumns(column[figure]{"Day", "", plain, func(f figure) cell {
		return text(f.start.Format(time.DateOnly)).to(dayLink(f.start))
	}})).totalling(usageOf(ofMonth).Charged)
	d.ByMonth = newTable(v, "months", newestFirst(months), figureColumns(column[figure]{"Month", "", plain, func(f figure) cell {
		month := v.periodAt(books.Month, f.start)
		last := month.from
		for _, day := range between(days, month.from, month.to) {
			last = day.start
		}
		return cell{Text: month.Title, Link: dayLink(last)}
	}}))
}
