package ledger

import (
	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// Job is the billing function in front of this ledger. Each time the job starts, it stores its new meter in *meter.
// The meter opens catalogs through catalogs, and feeds tail, which must end in this ledger.
func (l *Ledger) Job(meter **billing.Meter, catalogs func(name string) (billing.Catalog, error), tail keyed.Chain[billing.Output]) keyed.Chain[billing.Input] {
	var previous *billing.Meter // Holding the first would keep its state in memory past a restart.
	return keyed.Parallel(billing.UID, billing.Input.Key, billing.InputCodec(), func(r *state.Registry) *billing.Meter {
		*meter = billing.NewMeter(r, l)
		if previous != nil {
			(*meter).Join(previous)
		}
		previous = *meter
		(*meter).UseCatalogs(catalogs)
		return *meter
	}, tail)
}
