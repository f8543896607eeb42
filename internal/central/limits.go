package central

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
	"github.com/meterd/meterd/internal/books/warehouse"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
)

// These keep a member's record within what kv takes, whatever its gateway sends.
const (
	maxEpochs  = 1000
	maxName    = 255
	maxProblem = 1000
	// maxNumber leaves epochs and sequence numbers room to count on without wrapping.
	maxNumber = 1 << 62
)

var errEpochs = fmt.Errorf("the gateway has used up its %d epochs; give it a new id", maxEpochs)

// checkHeader refuses a header that central could not store, or count on from.
func checkHeader(m *exchange.Message) error {
	if max(len(m.Instance), len(m.Host), len(m.Version)) > maxName {
		return fmt.Errorf("its header names an instance, a host or a version of over %d bytes", maxName)
	}
	for _, name := range m.Held {
		if len(name) > maxName {
			return fmt.Errorf("its header names an edition of over %d bytes", maxName)
		}
	}
	if max(m.Epoch, m.Base, m.Previous.Seq) > maxNumber {
		return errors.New("its header has an epoch or a sequence number past 2^62")
	}
	// JSON reads some times that it refuses to write, such as one with an offset of 24 hours.
	if _, err := json.Marshal(m); err != nil {
		return fmt.Errorf("its header: %w", err)
	}
	return nil
}

// lacksRoomIn reports whether a message would open an epoch past the limit.
func (p *parcel) lacksRoomIn(m *fleet.Member) bool {
	return len(m.Logs) >= maxEpochs && !slices.ContainsFunc(m.Logs, func(l fleet.Log) bool {
		if p.Takeover {
			return l.Instance == p.Instance
		}
		return l.Epoch == p.Epoch
	})
}

// roundLoad bounds a round's memory and time. The size of its messages does not: an entry may pack into a few bits.
const roundLoad = 8 << 20

// loadOf weighs entries, in bytes. Each month counts too, since ClickHouse syncs a part for each.
func loadOf(entries []billing.Entry) int {
	const monthLoad = 16 << 10
	return entrypack.Size(entries) + monthLoad*warehouse.Months(entries)
}
