package ledger

import "github.com/meterd/meterd/billing"

// recordOverhead is about what an input or a rejection takes in memory besides its texts.
const recordOverhead = 512

// InputSize estimates the memory that a queued input holds.
func InputSize(in billing.Input) int {
	if in.Control != nil {
		return recordOverhead + rejectionSize(in.Control.Rejection)
	}
	h := &in.Heartbeat
	return recordOverhead + len(h.Device) + len(h.BootID) + len(h.Counter)
}

// Size makes the ledger a [keyed.SizedSink]. Only rejections count: input can make any number of them,
// while entries come when windows close, which asks for a checkpoint anyway.
func (l *Ledger) Size(out billing.Output) int { return rejectionSize(out.Rejection) }

func rejectionSize(r *billing.Rejection) int {
	if r == nil {
		return 0
	}
	return recordOverhead + len(r.Device) + len(r.BootID) + len(r.Topic) + len(r.Cause) + len(r.Payload)
}
