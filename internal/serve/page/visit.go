package page

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// visit is one request for a page, and what the frame shows around the page's own data.
type visit struct {
	// Root leads from the page's address to the site's. Links are relative, so that a proxy may add a prefix.
	Root string
	// Tab is the address of the tab that the page belongs under.
	Title, Tab    string
	Tabs          []link
	Name, Version string
	// State is the task's. Problems is empty when all is well.
	State    string
	Problems []string
	// Lacks says what the figures leave out.
	Lacks string
	// Caveats say why the figures may differ from what is owed.
	Caveats   []caveat
	IsCentral bool
	// Customer is the id of the one whose token it is. It is empty for staff.
	Customer string
	Zone     *time.Location
	// AsOf is when the oldest of the page's figures was read.
	AsOf time.Time
	// Pending says that some figures are still being worked out.
	Pending bool

	ctx     context.Context
	path    string
	query   url.Values
	now     time.Time
	status  *pb.GetStatusResponse
	tables  map[string]*table
	subject subject
	// refreshes says that a browser asks, which will ask again. Any other client waits for fresh figures.
	refreshes bool
}

func newVisit(r *http.Request) *visit {
	now, path, query := time.Now(), r.URL.EscapedPath(), r.URL.Query()
	return &visit{
		Root: cmp.Or(strings.Repeat("../", max(strings.Count(path, "/")-1, 0)), "./"), Tab: cmp.Or(strings.TrimPrefix(path, "/"), "./"),
		Zone: time.UTC, AsOf: now, now: now, ctx: r.Context(), path: strings.TrimPrefix(path, "/"), query: query, tables: map[string]*table{},
		Customer:  access.CallerOf(r.Context()).Customer,
		refreshes: IsBrowser(r) && !query.Has("csv"),
	}
}

func (s *Site) begin(r *http.Request) (v *visit, err error) {
	v = newVisit(r)
	if c := s.server.Catalog(); c != nil {
		v.Zone = c.Zone()
		if own, _ := c.Customer(v.Customer); v.Customer != "" {
			v.IsCentral, v.Name = true, cmp.Or(own.Name, v.Customer)
			v.Tabs = []link{{"Invoices", "customers"}, {"Devices", "devices"}, {"Alerts", "alerts"}}
			return v, nil
		}
	}
	v.status, err = s.server.Ledger.GetStatus(v.ctx, &pb.GetStatusRequest{})
	v.Tabs, v.Version = s.tabs, v.status.GetVersion()
	if central := v.status.GetCentral(); central != nil {
		v.IsCentral, v.Name, v.State, v.Problems = true, "central", central.GetState(), central.GetProblems()
	} else if gateway := v.status.GetGateway(); gateway != nil {
		v.Name, v.State, v.Problems = gateway.GetGatewayId(), gateway.GetState(), gateway.GetProblems()
	}
	return v, err
}

// sees reports whether the visitor may read what is a customer's.
func (v *visit) sees(customer string) bool { return access.CallerOf(v.ctx).Sees(customer) }

func (v *visit) param(name string) string { return strings.TrimSpace(v.query.Get(name)) }

// address makes a link from a page and pairs of names and values. It leaves out empty values.
func address(page string, pairs ...string) string { return withParams(page, url.Values{}, pairs) }

// With links to this page, with some parameters changed.
func (v *visit) With(pairs ...string) string {
	return withParams(cmp.Or(v.path, "./"), maps.Clone(v.query), pairs)
}

func withParams(page string, query url.Values, pairs []string) string {
	for i := 0; i < len(pairs); i += 2 {
		query.Del(pairs[i])
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return strings.TrimSuffix(page+"?"+query.Encode(), "?")
}

// Kept returns those of some parameters that the address has, for a form to pass on.
func (v *visit) Kept(names ...string) map[string]string {
	kept := map[string]string{}
	for _, name := range filter(names, v.query.Has) {
		kept[name] = v.query.Get(name)
	}
	return kept
}

// Moment gives a date and a time of day, in the page's zone.
func (v *visit) Moment(at time.Time) string { return at.In(v.Zone).Format(time.DateTime) }

// IsBehind reports figures that are old enough to say so.
func (v *visit) IsBehind() bool { return v.now.Sub(v.AsOf) > 10*time.Second }

// when is a cell with a date and a time, or a dash.
func (v *visit) when(at *timestamppb.Timestamp) cell {
	if at == nil {
		return cell{Text: "–"}
	}
	return v.moment(at.AsTime())
}

func (v *visit) moment(at time.Time) cell {
	return cell{Text: v.Moment(at), exact: at.In(v.Zone).Format(time.RFC3339Nano)}
}
