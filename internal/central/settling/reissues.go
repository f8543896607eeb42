package settling

import (
	"cmp"
	"context"

	"github.com/meterd/meterd/internal/books"
)

// priceReissues settles the windows of each reissued month under the catalog that it keeps now, and lists their owners anew.
// A month is reissued only once it is settled, so no window there has a price from before its former catalog.
func (p *pass) priceReissues(ctx context.Context, s *State) error {
	for _, month := range s.Closed {
		for _, reissue := range month.Reissues {
			if reissue.Number <= p.next.Reissues {
				continue
			}
			former, formerErr := s.CatalogOf(reissue.FormerVersion)
			kept, keptErr := s.CatalogOf(month.CatalogVersion)
			if err := cmp.Or(formerErr, keptErr); err != nil {
				return err
			}
			spans, err := p.Repriced(ctx, month.Windows(), p.within(), former, kept)
			if err != nil {
				return err
			}
			if err := cmp.Or(p.price(ctx, spans), p.listOwnersIn(ctx, s, month.Windows())); err != nil {
				return err
			}
		}
	}
	p.next.Reissues = books.CountReissues(s.Closed)
	return nil
}
