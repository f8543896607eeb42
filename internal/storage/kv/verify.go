package kv

import (
	"cmp"
	"context"
)

// Verify reads every record, and so checks its sum.
func (db *DB) Verify(ctx context.Context) error {
	for _, err := range db.Scan(Range{}) {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
