package keyed

import (
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

// MaxParallelism is the number of key groups, which a job's subtasks divide among them.
const MaxParallelism = rows.KeyGroups

// Parallel is [Process] for an operator that runs as [Options.Parallelism] subtasks, each with its own
// function and its own range of keys. What comes after it gets the same records, in the same order and
// at the same times, at any parallelism. The codec writes the queued records that a checkpoint overtakes.
//
// The function's further duties:
//
//  1. Call [Context.TakeTurn] before it touches anything outside its state that other subtasks, or the
//     operators and sink after it, may change. Keyless state other than a list is shared, and does that itself.
//  2. Change what all subtasks read without a turn, such as settings, only for a record whose key is empty.
//     Such a record runs alone, once all before it have.
//  3. Leave a record unchanged once it is emitted. It may wait before it goes on.
func Parallel[In, Out any, F Function[In, Out]](uid string, key func(In) string, codec state.Codec[In], build func(*state.Registry) F, next Chain[Out]) Chain[In] {
	return Chain[In]{func(j *job) (process func(In) error) {
		j.inlets = append(j.inlets, inlet{uid, len(j.operators), func(version int, encoded []byte) error {
			if err := checkVersion(codec, version); err != nil {
				return err
			}
			record, err := codec.Decode(version, encoded)
			if err != nil {
				return err
			}
			return process(record)
		}})
		if j.parallelism == 1 {
			return Process(uid, key, build, next).attach(j)
		}
		s := &stage[In, Out]{job: j, uid: uid, key: key, codec: codec, now: beginningOfTime, watermark: beginningOfTime}
		j.operators, j.stages = append(j.operators, s), append(j.stages, s)
		following := len(j.operators)
		for index, table := range j.store.NewParts(uid) {
			s.subtasks = append(s.subtasks, newSubtask(s, index, table, build((*state.Registry)(table))))
		}
		s.next = next.attach(j)
		s.after, s.roundSteps = j.sectionFrom(following), s.leastRoundSteps()
		return s.process
	}}
}

// Subtask returns which of its operator's subtasks runs the callback, counted from 0, and how many there are.
func (c *Context[Out]) Subtask() (index, count int) {
	if c.subtask == nil {
		return 0, 1
	}
	return c.subtask.place()
}

// TakeTurn makes the rest of the callback run as it would at a parallelism of 1. Every earlier callback has
// ended and its output has reached the sink, no later one has taken its turn, and no other is running.
// Each turn costs some parallelism, so keep them for what is rare.
func (c *Context[Out]) TakeTurn() {
	if c.subtask == nil {
		return
	}
	if err := c.subtask.takeTurn(); c.err == nil {
		c.err = err
	}
}

// Drain runs whatever is queued for subtasks. A checkpoint, a peek and the end of the input do so themselves.
func (p *Pipeline[In]) Drain() error { return p.front.drain() }

// Then calls do once all input so far has gone through the chain, and before the output of any later input
// reaches the sink. At a parallelism of 1 that is at once. It must not call the pipeline.
func (p *Pipeline[In]) Then(do func() error) error { return p.front.then(do) }

// busy reports that a subtask has something queued.
func (j *job) busy() bool { return j.front.busy() }

// full reports that input should wait for the subtasks.
func (j *job) full() bool {
	for _, s := range j.stages {
		if s.queued() >= queueSteps {
			return true
		}
	}
	return false
}

// settled returns the time and the watermark that have reached the sink.
func (j *job) settled() (now, watermark int64) {
	if !j.busy() {
		return j.now, j.watermark
	}
	return j.stages[len(j.stages)-1].reached()
}
