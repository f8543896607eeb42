package keyed

import (
	"log/slog"
	"slices"
	"sync"
	"time"
)

// State is where a task is in its life.
type State string

// The states of a task. A failed one that restarts goes back to Initializing.
const (
	Created      State = "CREATED"
	Initializing State = "INITIALIZING"
	Running      State = "RUNNING"
	Canceling    State = "CANCELING"
	Canceled     State = "CANCELED"
	Finished     State = "FINISHED"
	Failed       State = "FAILED"
)

// historyLength is how many checkpoints a status remembers.
const historyLength = 100

// Status is a task's own account of itself.
type Status struct {
	State State
	Since time.Time
	// Failure is the cause of the latest failure, if there was one.
	Failure  error
	Restarts int
	// Progress is when the mailbox last came round, which a healthy one does every second.
	Progress time.Time
	// Keys counts the keys that hold state, as of Progress.
	Keys   int
	Queued int
	// BackPressure is how long, in all, input has waited at a full queue.
	BackPressure time.Duration
	// Checkpoints holds the latest ones since Run, oldest first.
	Checkpoints []CheckpointReport
}

// CheckpointReport is the outcome of one checkpoint.
type CheckpointReport struct {
	// Number counts from 1 at Run.
	Number  int
	Started time.Time
	// Trigger is "interval", "journal", "operator", "output", "replay", "request" or "stop".
	Trigger               string
	Bytes                 int64
	OnMailbox, OffMailbox time.Duration
	Failure               error
	// Alignment is how long the barrier waited behind the subtasks' queues, and Unaligned says that it then overtook some.
	Alignment time.Duration
	Unaligned bool

	subtasks *[]SubtaskReport // A pointer keeps the report comparable.
}

// Subtasks reports on those of each parallel operator, from head to tail. There are none at a parallelism of 1.
func (r CheckpointReport) Subtasks() []SubtaskReport {
	if r.subtasks == nil {
		return nil
	}
	return slices.Clone(*r.subtasks)
}

// SubtaskReport is one subtask's part in a checkpoint.
type SubtaskReport struct {
	Operator string
	Index    int
	// QueuedBytes is the encoded size of the records that were ahead of the barrier, and Alignment how long it waited for them.
	QueuedBytes int64
	Alignment   time.Duration
	// BackPressure is how long the task has waited for this subtask since the checkpoint before.
	BackPressure time.Duration
}

// monitor holds the status, for any goroutine.
type monitor struct {
	logger *slog.Logger

	mu           sync.Mutex
	status       Status
	waiting      int
	waitingSince time.Time
}

func (m *monitor) update(change func(*Status)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.status)
}

func (m *monitor) snapshot() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	status := m.status
	status.Checkpoints = slices.Clone(status.Checkpoints)
	if m.waiting > 0 {
		status.BackPressure += time.Since(m.waitingSince)
	}
	return status
}

func (m *monitor) become(next State) {
	var was Status
	m.update(func(s *Status) { was, s.State, s.Since = *s, next, time.Now() })
	m.logger.Info("task state", "state", next, "was", was.State, "for", time.Since(was.Since).Round(time.Microsecond))
}

func (m *monitor) fail(cause error) {
	m.update(func(s *Status) { s.Failure = cause })
	m.become(Failed)
	m.logger.Error("task failed", "cause", cause)
}

func (m *monitor) record(report CheckpointReport) {
	m.update(func(s *Status) {
		if report.Number = 1; len(s.Checkpoints) > 0 {
			report.Number += s.Checkpoints[len(s.Checkpoints)-1].Number
		}
		s.Checkpoints = append(s.Checkpoints[max(0, len(s.Checkpoints)-historyLength+1):], report)
	})
}

// backPressured starts the clock for a sender that must wait. Time that several wait counts once.
func (m *monitor) backPressured() (done func()) {
	m.update(func(*Status) {
		if m.waiting++; m.waiting == 1 {
			m.waitingSince = time.Now()
		}
	})
	return func() {
		m.update(func(s *Status) {
			if m.waiting--; m.waiting == 0 {
				s.BackPressure += time.Since(m.waitingSince)
			}
		})
	}
}
