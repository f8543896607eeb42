package keyed

import "context"

// queueBytes bounds the records that wait for the mailbox, as Config.Size measures them.
const queueBytes = 4 << 20

// measure gives a submission that is larger than the whole queue the queue's size, so that it waits there alone.
func (t *Task[In]) measure(records []In) (bytes int64) {
	if t.config.Size == nil {
		return 0
	}
	for i := range records {
		bytes += int64(t.config.Size(records[i]))
	}
	return min(bytes, queueBytes)
}

// reserve waits until the queue has room for so many bytes.
func (t *Task[In]) reserve(ctx context.Context, bytes int64) error {
	if bytes == 0 || t.room.TryAcquire(bytes) {
		return nil
	}
	defer t.backPressured()()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-t.stopped:
			cancel(ErrStopped)
		case <-ctx.Done():
		}
	}()
	if t.room.Acquire(ctx, bytes) != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (t *Task[In]) release(bytes int64) {
	if bytes > 0 {
		t.room.Release(bytes)
	}
}
