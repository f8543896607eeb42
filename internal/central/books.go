package central

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/warehouse"
)

// centralBooks reads the entry store. A listing's cursor is its last key, and a watch's is a frontier.
type centralBooks struct{ *Central }

func encodeCursor[T warehouse.Key | books.Frontier](at T) string {
	data, _ := json.Marshal(at) // Neither holds anything that JSON refuses.
	return base64.RawURLEncoding.EncodeToString(data)
}

func decodeCursor[T warehouse.Key | books.Frontier](cursor string, at *T) error {
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || json.Unmarshal(data, at) != nil || string(data) == "null" {
		return fmt.Errorf("%w: the cursor is not from central", books.ErrInvalid)
	}
	return nil
}

func (b centralBooks) List(ctx context.Context, f books.Filter, cursor string, limit int) (page books.Page, err error) {
	var after *warehouse.Key
	if cursor != "" {
		after = &warehouse.Key{}
		if err := decodeCursor(cursor, after); err != nil {
			return page, err
		}
	}
	if f, err = owners(b).withSpans(ctx, f, after != nil); err != nil {
		return page, err
	}
	page.Entries, err = b.entries.List(ctx, f, after, limit)
	if len(page.Entries) == limit {
		page.Cursor = encodeCursor(warehouse.KeyOf(&page.Entries[limit-1]))
	}
	return page, err
}

func (b centralBooks) Since(ctx context.Context, f books.Filter, cursor string, limit int) (page books.Page, grown <-chan struct{}, err error) {
	seen := books.Frontier{}
	if cursor != "" {
		if err := decodeCursor(cursor, &seen); err != nil {
			return page, nil, err
		}
	}
	members, grown := b.All()
	matches := f.Matcher()
	for _, m := range members {
		for _, log := range m.Logs {
			name := books.Log(m.ID, log.Epoch)
			after := billing.EntryID{Gateway: m.ID, Epoch: log.Epoch, Seq: max(seen[name], log.Base)}
			if after.Seq >= log.Stored.Seq || f.Gateway != "" && f.Gateway != m.ID {
				continue
			}
			grown = nil
			if limit == 0 {
				break
			}
			entries, err := b.entries.Log(ctx, after, log.Stored.Seq, limit)
			if err != nil {
				return page, nil, err
			}
			seen[name], limit = log.Stored.Seq, limit-len(entries)
			for i := range entries {
				seen[name] = entries[i].ID.Seq
				if matches(&entries[i]) {
					page.Entries = append(page.Entries, entries[i])
				}
			}
		}
	}
	if f.Customer != nil {
		page.Entries, err = keepOwned(b.settler.Current(), *f.Customer, page.Entries)
	}
	page.Cursor = encodeCursor(seen)
	return page, grown, err
}

func (b centralBooks) End() string { return encodeCursor(b.Frontier()) }

func (b centralBooks) Totals(ctx context.Context, f books.Filter, by books.Grouping) ([]books.Total, error) {
	f, err := owners(b).withSpans(ctx, f, false)
	if err != nil {
		return nil, err
	}
	return b.kept.Totals(ctx, f, by)
}

func (b centralBooks) CatalogZone() string {
	if newest := b.settler.Current().Catalog; newest != nil {
		return newest.Zone().String()
	}
	return ""
}
