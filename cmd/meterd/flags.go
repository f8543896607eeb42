package main

import (
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/meterd/meterd/internal/parse"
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

func sizeFlag(target *uint64) pflag.Value {
	return &parsed[uint64]{target: target, kind: "size", parse: parse.Size}
}

func durationFlag(target *time.Duration) pflag.Value {
	return &parsed[time.Duration]{target, "duration", target.String(), parse.Duration}
}
