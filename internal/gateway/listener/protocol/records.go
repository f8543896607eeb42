package protocol

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"
)

// recently is the least time for which Stats.SlowestAnswer is remembered.
const recently = time.Minute

// Stats count from the server's start.
type Stats struct {
	// Connections are open now, and Accepted have been welcomed in all.
	Connections, Accepted int64
	// Refused ended before they were welcomed, and CutOff after. Both are by [Cause].
	Refused, CutOff [causes]int64
	LastRefusal     string
	// Unmatched counts the messages that no source or subscriber took, and LastUnmatched is the latest one's topic.
	Unmatched     int64
	LastUnmatched string

	Syncs, Answers int64
	// AnswerTime sums the time from the earliest that each message can have arrived to its answer.
	AnswerTime time.Duration
	// SlowestAnswer is the longest such time in the last minute or two.
	SlowestAnswer time.Duration
}

// records are the statistics, and the log's allowances. A client can cause any number of lines,
// so each cause is thinned by itself: one device's retries must not hide why another is refused.
type records struct {
	Stats
	// slowest holds the slowest answer of the period with that number, and of the one before.
	slowest       [2]time.Duration
	period        int64
	faultLogs     [causes]rate.Sometimes
	unmatchedLogs rate.Sometimes
}

func (r *records) thinLogs() {
	for i := range r.faultLogs {
		r.faultLogs[i] = rate.Sometimes{First: 10, Interval: time.Minute}
	}
	r.unmatchedLogs = rate.Sometimes{First: 1, Interval: time.Hour}
}

// Stats returns the counts as of the last call.
func (s *Server) Stats() Stats {
	r := &s.records
	r.turnTo(s.now)
	r.Connections, r.SlowestAnswer = int64(len(s.conns)), max(r.slowest[0], r.slowest[1])
	return r.Stats
}

func (r *records) turnTo(now time.Duration) {
	for period := int64(now / recently); r.period < period; r.period++ {
		r.slowest = [2]time.Duration{0, r.slowest[0]}
	}
}

func (s *Server) noteAnswerTime(took time.Duration) {
	r := &s.records
	r.turnTo(s.now)
	r.Answers, r.AnswerTime, r.slowest[0] = r.Answers+1, r.AnswerTime+took, max(r.slowest[0], took)
}

func (s *Server) noteUnmatched(topic string) {
	r := &s.records
	r.Unmatched, r.LastUnmatched = r.Unmatched+1, fmt.Sprintf("%.200s", topic)
	r.unmatchedLogs.Do(func() {
		s.config.Logger.Warn("a message is not billed, since no source has its topic; for heartbeats, set mqtt.topic", "topic", r.LastUnmatched, "total", r.Unmatched)
	})
}

// Refuse counts and logs a connection that never reached the server.
func (s *Server) Refuse(cause Cause, remote, why string) {
	s.report(&fault{cause: cause, text: why}, false, remote, "")
}

func (s *Server) report(f *fault, welcomed bool, remote, client string) {
	r, message, counts := &s.records, "cut off a client", &s.records.CutOff
	if !welcomed {
		message, counts, r.LastRefusal = "refused a client", &r.Refused, fmt.Sprintf("%s: %.300s", remote, f.text)
	}
	counts[f.cause]++
	r.faultLogs[f.cause].Do(func() {
		s.config.Logger.Warn(message, "from", remote, "client", client, "cause", fmt.Sprintf("%.300s", f.text), "total", counts[f.cause])
	})
}
