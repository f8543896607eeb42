package ledger

import (
	"cmp"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// Job is the billing function in front of this ledger. Each time the job starts, it stores its new meter in *meter.
func (l *Ledger) Job(meter **billing.Meter) keyed.Chain[billing.Input] {
	return l.JobInto(meter, nil, keyed.Into[billing.Output](UID, l))
}

// JobInto is Job with a way to open catalogs, and further operators. The tail must end in this ledger.
func (l *Ledger) JobInto(meter **billing.Meter, catalogs func(name string) (billing.Catalog, error), tail keyed.Chain[billing.Output]) keyed.Chain[billing.Input] {
	var first *billing.Meter
	return keyed.Parallel(billing.UID, billing.Input.Key, billing.InputCodec(), func(r *state.Registry) *billing.Meter {
		*meter = billing.NewMeter(r, l)
		first = cmp.Or(first, *meter)
		(*meter).Join(first)
		(*meter).UseCatalogs(catalogs)
		return *meter
	}, tail)
}
