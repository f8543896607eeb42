package keyed

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
)

// alignment is one subtask's wait for the records ahead of a barrier.
type alignment struct{ began, worked time.Time }

func (s *stage[In, Out]) beginAlignment() (err error) {
	var encoded []byte
	now := time.Now()
	for _, t := range s.subtasks {
		t.aligned = alignment{now, now}
		for _, record := range t.channel {
			if encoded, err = s.codec.Append(encoded[:0], record); err != nil {
				return fmt.Errorf("encode input of operator %s: %w", s.uid, err)
			}
			t.report.QueuedBytes += int64(len(encoded))
		}
	}
	return nil
}

func (s *stage[In, Out]) endAlignment() (reports []SubtaskReport) {
	for _, t := range s.subtasks {
		t.report.Operator, t.report.Index, t.report.Alignment = s.uid, t.index, t.aligned.worked.Sub(t.aligned.began)
		reports = append(reports, t.report)
		t.report, t.aligned = SubtaskReport{}, alignment{}
	}
	return reports
}

// encodeQueue writes the codec's version and then each step: its kind, its time, and its record or its own time.
func (s *stage[In, Out]) encodeQueue() (data []byte, err error) {
	data = wire.Len(nil, s.codec.Version)
	written := make([]int, len(s.subtasks))
	for _, step := range s.steps {
		data = wire.Ints(append(data, step.kind), step.now)
		if step.kind != stepRecord {
			data = wire.Ints(data, step.until)
			continue
		}
		var start int
		data, start = wire.Begin(data)
		if data, err = s.codec.Append(data, s.subtasks[step.subtask].channel[written[step.subtask]]); err != nil {
			return nil, fmt.Errorf("encode input of operator %s: %w", s.uid, err)
		}
		data = wire.End(data, start)
		written[step.subtask]++
	}
	return data, nil
}

// overtaken returns what is queued, as a checkpoint holds it beside the sink's token.
func (j *job) overtaken() (map[string][]byte, error) {
	queues := map[string][]byte{}
	for _, s := range j.stages {
		if s.queued() == 0 {
			continue
		}
		data, err := s.encodeQueue()
		if err != nil {
			return nil, err
		}
		queues[rows.QueuedMark+s.name()] = data
	}
	return queues, nil
}

// inlet is where a parallel operator takes back what a barrier overtook, at any parallelism.
type inlet struct {
	uid string
	// position is the operator's place in the chain.
	position int
	process  func(version int, encoded []byte) error
}

// unmatchedToken returns the UID of a stored token that neither the sink nor an operator takes.
func (j *job) unmatchedToken(tokens map[string][]byte) (uid string, found bool) {
	for _, uid := range slices.Sorted(maps.Keys(tokens)) {
		if uid != j.sinkUID && !slices.ContainsFunc(j.inlets, func(in inlet) bool { return uid == rows.QueuedMark+in.uid }) {
			return uid, true
		}
	}
	return "", false
}

// resume takes up the stored queues from the tail, since a later operator's steps are the older ones.
func (j *job) resume(tokens map[string][]byte) error {
	for _, in := range slices.Backward(j.inlets) {
		data := tokens[rows.QueuedMark+in.uid]
		if data == nil {
			continue
		}
		if err := j.resumeQueue(in, data); err != nil {
			return fmt.Errorf("queued input of operator %s: %w", in.uid, err)
		}
		// The operators before it had passed all of that on.
		for _, op := range j.operators[:in.position] {
			op.setWatermark(j.watermark)
			if s, ok := op.(queueing); ok {
				s.setTime(j.now)
			}
		}
		j.overtook = true
	}
	return nil
}

func (j *job) resumeQueue(in inlet, data []byte) (err error) {
	r, rest := wire.Read(data), j.sectionFrom(in.position)
	version := int(r.Uint())
	for err == nil && r.More() {
		kind := r.Uint()
		j.now = max(j.now, r.Int())
		switch kind {
		case stepAdvance:
			_, err = rest.fireUntil(r.Int())
		case stepRecord:
			err = in.process(version, r.Bytes())
		case stepWatermark:
			j.watermark = max(j.watermark, r.Int())
			err = rest.raise(j.watermark)
		default:
			r.Fail()
		}
	}
	if err != nil {
		return err
	}
	return r.Close()
}
