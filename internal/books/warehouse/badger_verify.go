package warehouse

import "context"

// Verify reads every record, and so checks its sum.
func (b *Badger) Verify(ctx context.Context) error { return b.db.Verify(ctx) }
