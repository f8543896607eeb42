package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/meterd/meterd/internal/parse"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// parsed is a flag of any type.
type parsed[T any] struct {
	target      *T
	kind, typed string
	parse       func(string) (T, error)
}

func (p *parsed[T]) Type() string   { return p.kind }
func (p *parsed[T]) String() string { return p.typed }

func (p *parsed[T]) Set(typed string) (err error) {
	p.typed = typed
	*p.target, err = p.parse(strings.TrimSpace(typed))
	return err
}

func timeFlag(target **timestamppb.Timestamp) pflag.Value {
	return &parsed[*timestamppb.Timestamp]{target: target, kind: "time", parse: func(typed string) (*timestamppb.Timestamp, error) {
		at, err := parseTime(typed, time.Now())
		return timestamppb.New(at), err
	}}
}

func sizeFlag(target *uint64) pflag.Value {
	return &parsed[uint64]{target: target, kind: "size", parse: parse.Size}
}

func durationFlag(target *time.Duration) pflag.Value {
	return &parsed[time.Duration]{target, "duration", target.String(), parse.Duration}
}

// parseTime reads RFC 3339, a date or an age. Like every time that meterd prints, one without a zone is in UTC.
func parseTime(typed string, now time.Time) (time.Time, error) {
	if strings.EqualFold(typed, "now") {
		return now, nil
	}
	if age, err := parse.Duration(strings.TrimSuffix(typed, " ago")); err == nil {
		return now.Add(-age.Abs()), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, strings.Replace(strings.ToUpper(typed), " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, errors.New("it must be a time such as 2026-03-01T10:00:00+08:00, a date in UTC such as 2026-03-01, or an age such as 2h")
}

// filterFlags adds the flags that select entries.
func (c *command) filterFlags() *pb.EntryFilter {
	filter := &pb.EntryFilter{}
	c.Flags().StringVar(&filter.DeviceId, "device", "", "only this device")
	c.Flags().StringVar(&filter.GatewayId, "gateway", "", "only this gateway")
	c.Flags().Var(timeFlag(&filter.From), "from", "windows that start at or after this: RFC 3339, a date in UTC, or an age such as 2h")
	c.Flags().Var(timeFlag(&filter.To), "to", "windows that start before this")
	c.Flags().BoolVar(&filter.Charged, "charged", false, "only entries with an amount")
	return filter
}
