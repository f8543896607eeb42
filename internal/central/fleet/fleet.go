// Package fleet knows the gateways of a central, and how much of each one's log is stored.
package fleet

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
)

// KeyPrefix and a gateway's id are the key of its member, in JSON.
const KeyPrefix = "m"

// Roster is the members as of the last completed round. Once loaded, it is safe for concurrent use.
type Roster struct {
	loaded  time.Time
	mu      sync.Mutex
	members map[string]*Member
	changed chan struct{}
	// pulses has when each gateway's latest came. They are not stored.
	pulses map[string]time.Time
}

// Load reads the members in db.
func (f *Roster) Load(db *kv.DB) error {
	f.members, f.changed, f.loaded = map[string]*Member{}, make(chan struct{}), time.Now()
	f.pulses = map[string]time.Time{}
	for pair, err := range db.Scan(kv.Range{Prefix: KeyPrefix}) {
		m := &Member{}
		if err == nil {
			err = json.Unmarshal(pair.Value, m)
		}
		if err != nil {
			return err
		}
		f.members[m.ID] = m
	}
	return nil
}

// Member returns nil for an unknown id.
func (f *Roster) Member(id string) *Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[id]
}

// All returns the members by id, and a channel that is closed when any changes.
func (f *Roster) All() ([]*Member, <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.members), func(a, b *Member) int { return strings.Compare(a.ID, b.ID) }), f.changed
}

// Publish shows readers some members that have been stored.
func (f *Roster) Publish(members map[string]*Member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.Copy(f.members, members)
	close(f.changed)
	f.changed = make(chan struct{})
}

// unheardWait is how long a restored central waits for its gateways to say which catalogs they have.
const unheardWait = 30 * time.Second

// Changed returns a channel that is closed when any member changes.
func (f *Roster) Changed() <-chan struct{} {
	_, changed := f.All()
	return changed
}

// CatalogHashes gives the catalog that each awaited gateway last said it has.
func (f *Roster) CatalogHashes() map[string]string {
	members, _ := f.All()
	hashes := map[string]string{}
	for _, m := range members {
		if m.Awaited() && m.CatalogHash != "" {
			hashes[m.ID] = m.CatalogHash
		}
	}
	return hashes
}

// Unheard lists the gateways that may have a newer catalog than a restored central knows of.
func (f *Roster) Unheard() (gateways []string) {
	if time.Since(f.loaded) > unheardWait {
		return nil
	}
	members, _ := f.All()
	for _, m := range members {
		if m.Awaited() && m.Unheard {
			gateways = append(gateways, m.ID)
		}
	}
	return gateways
}

// Frontier bounds the entries that are stored.
func (f *Roster) Frontier() books.Frontier {
	return f.frontier(func(log Log) uint64 { return log.Stored.Seq })
}

// Bases gives the number before each log's first entry.
func (f *Roster) Bases() books.Frontier { return f.frontier(func(log Log) uint64 { return log.Base }) }

func (f *Roster) frontier(at func(Log) uint64) books.Frontier {
	members, _ := f.All()
	frontier := books.Frontier{}
	for _, m := range members {
		for _, log := range m.Logs {
			frontier[books.Log(m.ID, log.Epoch)] = at(log)
		}
	}
	return frontier
}

// Completeness judges one gateway, or with "" all of them, against the end of a period.
func (f *Roster) Completeness(gateway string, to time.Time) (c books.Completeness) {
	members, _ := f.All()
	first := true
	for _, m := range members {
		if !m.Awaited() || gateway != "" && m.ID != gateway {
			continue
		}
		if until := books.CompleteUntil(m.Mark, m.Unbilled); first || until.Before(c.Until) {
			c.Until, first = until, false
		}
		if m.Behind(to) {
			c.Behind = append(c.Behind, m.ID)
		}
	}
	return c
}
