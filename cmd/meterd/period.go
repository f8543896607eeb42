package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/parse"
	"github.com/meterd/meterd/internal/tools/client"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// typedTime is a time as it was typed. The zero value is one that was not given.
type typedTime struct {
	// in gives the instant. It looks at the zone only if the time is bare, that is, names none.
	in   func(*time.Location) time.Time
	bare bool
}

func (t typedTime) timestamp(zone *time.Location) *timestamppb.Timestamp {
	if t.in == nil {
		return nil
	}
	return timestamppb.New(t.in(zone))
}

// parseTime reads RFC 3339, a date or an age.
func parseTime(typed string) (typedTime, error) {
	exactly := func(at time.Time) (typedTime, error) {
		return typedTime{in: func(*time.Location) time.Time { return at }}, nil
	}
	if strings.EqualFold(typed, "now") {
		return exactly(time.Now())
	}
	if age, err := parse.Duration(strings.TrimSuffix(typed, " ago")); err == nil {
		return exactly(time.Now().Add(-age.Abs()))
	}
	typed = strings.Replace(strings.ToUpper(typed), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700"} {
		if at, err := time.Parse(layout, typed); err == nil {
			return exactly(at)
		}
	}
	for _, layout := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if wall, err := time.Parse(layout, typed); err == nil {
			return typedTime{in: func(zone *time.Location) time.Time { return books.WallTime(wall, zone) }, bare: true}, nil
		}
	}
	return typedTime{}, errors.New("it must be a time such as 2026-03-01T10:00:00+08:00, a date such as 2026-03-01, or an age such as 2h")
}

// period is --from and --to.
type period struct {
	from, to typedTime
	// zone is that of bare times. If it is empty when one needs it, it becomes that of the server's catalog.
	zone string
}

func (c *command) periodFlags(p *period) {
	c.Flags().Var(&parsed[typedTime]{target: &p.from, kind: "time", parse: parseTime}, "from",
		"windows that start at or after this: RFC 3339, an age such as 2h, or a date in the catalog's zone (without a catalog, in UTC)")
	c.Flags().Var(&parsed[typedTime]{target: &p.to, kind: "time", parse: parseTime}, "to", "windows that start before this, such as now")
}

// findZone takes the zone of the server's catalog, unless the period has one.
func (p *period) findZone(ctx context.Context, client *client.Client) error {
	if p.zone != "" {
		return nil
	}
	answer, err := client.GetStatus(ctx, &pb.GetStatusRequest{})
	if p.zone = answer.GetCatalogTimeZone(); status.Code(err) != codes.PermissionDenied {
		return err
	}
	// A customer's token may not read the status.
	zone, err := client.GetTimeZone(ctx, &pb.GetTimeZoneRequest{})
	p.zone = zone.GetTimeZone()
	return err
}

// bounds gives the period's instants, and says which they are if a zone other than UTC has placed them.
func (c *command) bounds(ctx context.Context, client *client.Client, p *period) (from, to *timestamppb.Timestamp, _ error) {
	bare := p.from.bare || p.to.bare
	if bare {
		if err := p.findZone(ctx, client); err != nil {
			return nil, nil, err
		}
	}
	zone, err := books.ParseZone(p.zone)
	if err != nil {
		return nil, nil, misuse(err.Error())
	}
	from, to = p.from.timestamp(zone), p.to.timestamp(zone)
	if bare && zone != time.UTC {
		edge := func(word string, at *timestamppb.Timestamp) string {
			if at == nil {
				return ""
			}
			return " " + word + " " + at.AsTime().In(zone).Format(time.RFC3339)
		}
		c.note("dates are in " + p.zone + ", so the period runs" + edge("from", from) + edge("to", to))
	}
	return from, to, nil
}

// selection is the flags that select entries.
type selection struct {
	period
	device, gateway string
	charged         bool
	customer        *string
}

func (c *command) filterFlags() *selection {
	s := &selection{}
	c.Flags().StringVar(&s.device, "device", "", "only this device")
	c.Flags().StringVar(&s.gateway, "gateway", "", "only this gateway")
	c.periodFlags(&s.period)
	c.Flags().BoolVar(&s.charged, "charged", false, "only entries with an amount")
	return s
}

func (c *command) filter(ctx context.Context, client *client.Client, s *selection) (*pb.EntryFilter, error) {
	if err := checkKnowsCustomers(ctx, client, s.customer); err != nil {
		return nil, err
	}
	c.noteOtherGateway(ctx, client, s.gateway)
	from, to, err := c.bounds(ctx, client, &s.period)
	return &pb.EntryFilter{DeviceId: s.device, GatewayId: s.gateway, From: from, To: to, Charged: s.charged, CustomerId: s.customer}, err
}

// noteOtherGateway points to central if a gateway is asked for the entries of another id.
func (c *command) noteOtherGateway(ctx context.Context, client *client.Client, id string) {
	if id == "" {
		return
	}
	answer, _ := client.GetStatus(ctx, &pb.GetStatusRequest{}) // A customer may not ask, and the request itself meets any other failure.
	if g := answer.GetGateway(); g != nil && g.GetGatewayId() != id {
		c.note(fmt.Sprintf("this is the gateway %s; only central has the entries of %q, so give its address with --addr", g.GetGatewayId(), id))
	}
}
