package ledger

import (
	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// Job is the billing function in front of this ledger. Each start of it leaves its meter in *meter.
func (l *Ledger) Job(meter **billing.Meter) keyed.Chain[billing.Input] {
	return keyed.Process(billing.UID, billing.Input.Key, func(r *state.Registry) *billing.Meter {
		*meter = billing.NewMeter(r, l)
		return *meter
	}, keyed.Into[billing.Output](UID, l))
}
