package keyed

import "time"

type sourceWatermark struct {
	source int
	at     int64
	sent   time.Time
}

// watermarks combines those of the sources. It need not be stored: the journal holds the result.
type watermarks struct {
	idleAfter time.Duration
	sources   []watermarkSource
}

type watermarkSource struct {
	at    int64
	heard time.Time
}

func newWatermarks(sources int, idleAfter time.Duration) watermarks {
	w := watermarks{idleAfter: idleAfter}
	for range sources {
		w.sources = append(w.sources, watermarkSource{beginningOfTime, time.Now()})
	}
	return w
}

func (w watermarks) observe(mark sourceWatermark) {
	source := &w.sources[mark.source]
	source.at, source.heard = max(source.at, mark.at), mark.sent
}

// combined is the lowest watermark of the active sources or, when all are idle, the highest of any.
func (w watermarks) combined(asOf time.Time) int64 {
	lowest, highest := endOfTime, beginningOfTime
	for _, source := range w.sources {
		highest = max(highest, source.at)
		if w.idleAfter == 0 || asOf.Sub(source.heard) < w.idleAfter {
			lowest = min(lowest, source.at)
		}
	}
	return min(lowest, highest)
}
