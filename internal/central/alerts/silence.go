package alerts

import (
	"maps"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Fleet is where the gateways stand at one moment.
type Fleet struct {
	// Marks has each gateway that is not retired. It has billed all windows up to its mark, which is zero while it is behind.
	Marks map[string]time.Time
	// Frontier holds the entries of all those windows.
	Frontier books.Frontier
}

// sighting is a device's latest entry with a heartbeat.
type sighting struct {
	id  billing.EntryID
	end int64
	// raised is the longest silence that has been raised since.
	raised time.Duration
}

// silence follows the devices that a rule about silence covers, until all such rules have fired.
type silence struct {
	sightings map[string]sighting
	// listening has each gateway's first mark since it was last behind. Its downtime is no silence.
	listening map[string]time.Time
	// claimed is an earlier state of the fleet. Its marks prove a silence only once the entries up to its frontier are read.
	claimed *Fleet
}

func newSilence() silence {
	return silence{sightings: map[string]sighting{}, listening: map[string]time.Time{}}
}

// rulesFor returns the rules about a silence that cover a device both as it begins and at a later instant, and its owner by then.
func rulesFor(c *catalog.Catalog, device string, end, until int64) (rules []*alert.Rule, owner string) {
	for i, all := 0, c.Alerts(); i < len(all); i++ {
		if all[i].Silent == 0 {
			continue
		}
		if owner = c.Terms(device, until-1).Customer.ID; all[i].Covers(device, owner) && all[i].Covers(device, c.Terms(device, end-1).Customer.ID) {
			rules = append(rules, &all[i])
		}
	}
	return rules, owner
}

func (s *silence) hear(c *catalog.Catalog, e *billing.Entry) {
	end := e.Window.Start + e.Window.Length
	if e.Heartbeats == 0 || e.ID.Gateway == books.CentralID || end <= s.sightings[e.Device].end {
		return
	}
	if rules, _ := rulesFor(c, e.Device, end, end); rules != nil || s.sightings[e.Device].end != 0 {
		s.sightings[e.Device] = sighting{id: e.ID, end: end}
	}
}

// judge measures each silence on the clock of the gateway that last heard the device.
func (s *silence) judge(c *catalog.Catalog, now Fleet, read books.Frontier, list *alertlist.List) error {
	for gateway, mark := range now.Marks {
		if mark.IsZero() {
			delete(s.listening, gateway)
		} else if s.listening[gateway].IsZero() {
			s.listening[gateway] = mark
		}
	}
	if s.claimed == nil {
		s.claimed = &now
	}
	for log, last := range s.claimed.Frontier {
		if last > read[log] {
			return nil
		}
	}
	marks := s.claimed.Marks
	s.claimed = nil
	var alerts []alert.Alert
	after := map[string]sighting{}
	for device, seen := range s.sightings {
		since := s.listening[seen.id.Gateway]
		if _, serving := now.Marks[seen.id.Gateway]; !serving {
			delete(s.sightings, device)
			continue
		}
		mark := marks[seen.id.Gateway]
		if since.IsZero() || mark.IsZero() {
			continue
		}
		lasted := min(mark.Sub(since), mark.Sub(time.UnixMilli(seen.end)))
		if lasted <= seen.raised {
			continue
		}
		rules, owner := rulesFor(c, device, seen.end, mark.UnixMilli())
		waits := false
		for _, rule := range rules {
			if waits = waits || rule.Silent > lasted; rule.Silent > seen.raised && rule.Silent <= lasted {
				alerts = append(alerts, rule.Raise(alert.Subject{Device: device, Customer: owner}, seen.end, alert.Usage{}, time.Now()))
				after[device] = sighting{seen.id, seen.end, lasted}
			}
		}
		if !waits {
			after[device] = sighting{}
		}
	}
	if err := list.Add(alerts...); err != nil {
		return err
	}
	maps.Copy(s.sightings, after)
	maps.DeleteFunc(s.sightings, func(_ string, seen sighting) bool { return seen == sighting{} })
	return nil
}

// holdBack returns a frontier from which reading again finds every sighting, so that none need be stored.
func (s *silence) holdBack(read books.Frontier) books.Frontier {
	earliest := map[billing.EntryID]uint64{}
	for _, seen := range s.sightings {
		log := billing.EntryID{Gateway: seen.id.Gateway, Epoch: seen.id.Epoch}
		if seq, known := earliest[log]; !known || seen.id.Seq < seq {
			earliest[log] = seen.id.Seq
		}
	}
	resume := maps.Clone(read)
	for log, seq := range earliest {
		resume[books.Log(log.Gateway, log.Epoch)] = seq - 1
	}
	return resume
}
