package invoice

import "github.com/meterd/meterd/internal/charging/rating"

// Basis is a rating's.
type Basis = rating.Basis

type rated = rating.Month

// Builder is a month's rating.
type Builder struct{ *rated }

// NewBuilder starts a month with no usage.
func NewBuilder(basis Basis) *Builder { return &Builder{rating.NewMonth(basis)} }

// Invoices is [Draw].
func (b *Builder) Invoices() []Invoice { return Draw(b.rated) }
