package page

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/parse"
)

// searchView is what a search found.
type searchView struct {
	Search string
	// Month is central's only.
	Month period
	Found []matches
	// Unanswered counts the gateways that could not be searched for rejected devices.
	Unanswered int
}

// matches are those of one kind.
type matches struct {
	Title string
	Table *table
}

func (s *searchView) add(title string, t *table) {
	if t.Count > 0 {
		s.Found = append(s.Found, matches{title, t})
	}
}

// matching keeps the items whose name holds what was searched for.
func matching[T any](all []T, search string, name func(T) string) []T {
	if search == "" {
		return all
	}
	holds := parse.Searching(search)
	return filter(all, func(item T) bool { return holds(name(item)) })
}

// ShownMonth is the month that the page is about, which a search keeps. It is empty if there is none.
func (v *visit) ShownMonth() string {
	return monthIn(cmp.Or(v.param("month"), v.param("day"), v.subject.when))
}

// monthIn returns the month that a day or an invoice's number begins with, or nothing.
func monthIn(text string) string {
	month := text[:min(len(text), len(monthLayout))]
	if _, err := time.Parse(monthLayout, month); err != nil {
		return ""
	}
	return month
}

func (v *visit) searchFor(text string) redirect {
	return redirect(address("search", "q", text, "month", v.ShownMonth()))
}

// beginSearch sends the visitor on if the text is empty, or is an entry's id.
func (s *Site) beginSearch(v *visit) (searchView, error) {
	view := searchView{Search: v.param("q")}
	v.Title = "Search"
	if view.Search == "" {
		return view, redirect(v.inMonth("devices"))
	}
	if _, err := billing.ParseEntryID(view.Search); err != nil {
		return view, nil
	}
	switch _, err := s.explain(v, view.Search); {
	case err == nil:
		return view, redirect(address("entry", "id", view.Search))
	case errors.Is(err, errPending):
		return view, err
	}
	return view, nil // A device's id may have the same form.
}

func (g *GatewaySite) search(v *visit) (searchView, error) {
	view, err := g.beginSearch(v)
	if err != nil {
		return view, err
	}
	hour, hourErr := g.readLastHour(v)
	rejected, rejectedErr := g.readRejections(v)
	if err := cmp.Or(hourErr, rejectedErr); err != nil {
		return view, err
	}
	devices := matching(hour.devices, view.Search, func(d recentDevice) string { return d.id })
	if slices.ContainsFunc(devices, func(d recentDevice) bool { return d.id == view.Search }) {
		return view, redirect(deviceLink(view.Search))
	}
	view.add("Devices, with their last hour", newTable(v, "devices", devices, recentColumns))
	senders := matching(rejected.groups, view.Search, func(r *rejection) string { return cmp.Or(r.device, r.topic) })
	view.add("Rejected input", newTable(v, "rejected", senders, v.rejectionColumns()))
	return view, nil
}
