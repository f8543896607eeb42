package central

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
)

// offer is the edition of a series that gateways should have.
type offer struct {
	name    string
	content func() []byte
}

// offers returns what is on offer, and a channel that is closed when the catalog may have changed.
func (s *Central) offers() (map[exchange.Series]offer, <-chan struct{}) {
	offers := map[exchange.Series]offer{}
	state := s.settler.Current()
	newest, changed := state.Offer(), state.Replaced
	if newest != nil {
		offers[exchange.Catalogs] = offer{newest.Hash, newest.Part}
	}
	if devices := s.devices.newest.Load(); devices != nil {
		offers[exchange.Devices] = *devices
	}
	return offers, changed
}

// editionCache keeps each series' newest edition cut up and compressed, for all the gateways that fetch it.
type editionCache struct {
	mu        sync.Mutex
	published map[exchange.Series]*exchange.Publication
}

func (p *editionCache) publication(series exchange.Series, o offer) *exchange.Publication {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.published == nil {
		p.published = map[exchange.Series]*exchange.Publication{}
	}
	if last := p.published[series]; last == nil || last.Name != o.name {
		p.published[series] = exchange.Publish(o.name, o.content())
	}
	return p.published[series]
}

func (s *Central) fetchEdition(m *fleet.Member, request *exchange.EditionRequest) (holdings exchange.Holdings, piece []byte, _ error) {
	offers, _ := s.offers()
	o, offered := offers[request.Series]
	if request.Piece != "" {
		if offered {
			piece = s.editions.publication(request.Series, o).Compressed[request.Piece]
		}
		if piece == nil {
			return holdings, nil, errors.New("it has changed again since the fetch began")
		}
		return holdings, piece, nil
	}
	// An edition that the gateway's log has not told of yet may be newer than a restored central's own.
	heardOf := request.Held == "" || request.Held == m.Held(request.Series)
	if offered && heardOf && request.Held != o.name {
		holdings.Edition = &s.editions.publication(request.Series, o).Edition
	}
	return holdings, nil, nil
}

// noteHeld records what a message says that its gateway has.
func (r *round) noteHeld(m *fleet.Member, held map[exchange.Series]string) {
	m.TakesQuestions, m.DevicesHash = held != nil, held[exchange.Devices]
	// A catalog that central lacks is still missing after the gateway that had it is replaced.
	if hash := held[exchange.Catalogs]; hash != "" || r.settler.Current().VersionOf(m.CatalogHash) > 0 {
		m.CatalogHash = hash
	}
}

// distribute tells gateways of editions that they lack, until ctx ends. Since a notice may be lost,
// a gateway that is still behind gets another after each of its messages.
func (s *Central) distribute(ctx context.Context) {
	type notice struct {
		lacking string
		contact time.Time
	}
	told := map[string]notice{}
	for {
		offers, offersChanged := s.offers()
		members, fleetChanged := s.All()
		for _, m := range members {
			next := notice{contact: m.LastContact}
			for _, series := range exchange.AllSeries {
				if o, offered := offers[series]; offered && o.name != m.Held(series) {
					next.lacking += o.name
				}
			}
			if m.TakesQuestions && next.lacking != "" && next != told[m.ID] {
				s.asker.Tell(m.ID, m.Instance(), exchange.Refresh)
			}
			told[m.ID] = next
		}
		select {
		case <-ctx.Done():
			return
		case <-offersChanged:
		case <-s.devices.changed:
		case <-fleetChanged:
		}
	}
}
