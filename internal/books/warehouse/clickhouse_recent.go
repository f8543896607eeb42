package warehouse

import (
	"maps"
	"slices"
	"sync"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

// maxRecent bounds the remembered windows to about 20 MiB.
const maxRecent = 400_000

// recent remembers the windows of the entries inserted since Touched last asked. ClickHouse sorts rows by device, so
// finding a log's newest rows there may read much of the table, and settling asks for them every second.
type recent struct {
	mu sync.Mutex
	// logs is nil until Touched is first called, so a central that does not settle remembers nothing.
	logs map[logID]*recentLog
	// count weighs each window as 1, and more if its device's id is long.
	count int
}

// recentLog holds the windows of the sequence numbers that follow after, without a hole.
type recentLog struct {
	after   uint64
	windows []deviceStart
}

type deviceStart struct {
	device string
	start  int64
}

func (w deviceStart) weight() int { return 1 + len(w.device)/48 }

func (l *recentLog) last() uint64 { return l.after + uint64(len(l.windows)) }

func (r *recent) add(entries []billing.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs == nil {
		return
	}
	for i := range entries {
		e := &entries[i]
		if r.count >= maxRecent {
			clear(r.logs)
			r.count = 0
		}
		id := logID{e.ID.Gateway, e.ID.Epoch}
		log := r.logs[id]
		if log == nil || e.ID.Seq != log.last()+1 {
			log = &recentLog{after: e.ID.Seq - 1}
			r.logs[id] = log
		}
		window := deviceStart{e.Device, e.Window.Start}
		log.windows = append(log.windows, window)
		r.count += window.weight()
	}
}

// take adds the remembered windows between two frontiers to touched, and forgets them.
// It returns the frontier up to which the caller must still look.
func (r *recent) take(past, within books.Frontier, touched daySpans) books.Frontier {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logs == nil {
		r.logs = map[logID]*recentLog{}
	}
	rest := maps.Clone(within)
	for id, log := range r.logs {
		name := books.Log(id.gateway, id.epoch)
		if within[name] <= max(log.after, past[name]) || within[name] > log.last() {
			continue
		}
		for i, window := range log.windows[:within[name]-log.after] {
			if log.after+uint64(i) >= past[name] {
				touched.add(window.device, window.start, window.start)
			}
			r.count -= window.weight()
		}
		rest[name] = log.after
		log.windows = slices.Clone(log.windows[within[name]-log.after:])
		log.after = within[name]
	}
	return rest
}
