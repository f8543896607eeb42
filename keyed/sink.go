package keyed

import (
	"slices"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/state"
)

// Sink takes a job's output by two-phase commit: what it is given must stay invisible until
// Commit. A token stands for all output up to one barrier, and is stored in that checkpoint.
type Sink[T any] interface {
	// Restore commits the token's output, if that has not happened, and discards any that came after.
	// The token is nil when there is no checkpoint.
	Restore(token []byte) error
	// Write takes one record.
	Write(record T) error
	// Barrier cuts the output. The returned function runs off the mailbox, makes everything up
	// to the cut durable, and returns its token. If the checkpoint then fails, no Commit follows,
	// and the next barrier covers that output too.
	Barrier() (prepare func() (token []byte, err error))
	// Commit shows the token's output. Its checkpoint is complete.
	Commit(token []byte) error
}

// SizedSink is a sink whose memory is bounded. Once it has taken 4 MiB since the last barrier,
// its task starts a checkpoint, and takes no input until it can.
type SizedSink[T any] interface {
	Sink[T]
	// Size estimates the memory that a record holds until it is committed.
	Size(record T) int
}

const outputBytes = 4 << 20

// committer is a sink without its type.
type committer interface {
	Restore(token []byte) error
	Barrier() func() ([]byte, error)
	Commit(token []byte) error
}

// Into ends a chain in a sink. The uid ties it to its token, so keep it stable.
func Into[T any](uid string, sink Sink[T]) Chain[T] {
	return Chain[T]{func(j *job) func(T) error {
		j.sinkUID, j.sink = uid, sink
		sized, ok := sink.(SizedSink[T])
		if !ok {
			return sink.Write
		}
		return func(record T) error {
			j.written += sized.Size(record)
			return sink.Write(record)
		}
	}}
}

// Output ends a chain in a sink that keeps records in the checkpoint, and hands them to commit
// once that is complete. A restore hands over the last checkpoint's records again. All records are
// numbered from 0 and first is the number of records[0], so commit can skip those it has seen.
func Output[T any](uid string, codec state.Codec[T], commit func(first uint64, records []T) error) Chain[T] {
	return Into[T](uid, &buffer[T]{codec: codec, commit: commit})
}

type buffer[T any] struct {
	codec   state.Codec[T]
	commit  func(uint64, []T) error
	first   uint64
	pending [][]byte
}

func (b *buffer[T]) Restore(token []byte) error {
	if b.first, b.pending = 0, nil; token == nil {
		return nil
	}
	return b.Commit(token)
}

func (b *buffer[T]) Write(record T) error {
	data, err := b.codec.Append(nil, record)
	b.pending = append(b.pending, data)
	return err
}

func (b *buffer[T]) Barrier() func() ([]byte, error) {
	token := wire.Len(wire.Uints(nil, uint64(b.codec.Version), b.first), len(b.pending))
	for _, data := range b.pending {
		token = wire.Text(token, data)
	}
	return func() ([]byte, error) { return token, nil }
}

func (b *buffer[T]) Commit(token []byte) error {
	r := wire.Read(token)
	version, first, encoded := int(r.Uint()), r.Uint(), wire.List(&r, r.Bytes)
	if err := r.Close(); err != nil {
		return err
	}
	if err := checkVersion(b.codec, version); err != nil {
		return err
	}
	records := make([]T, len(encoded))
	for i, data := range encoded {
		var err error
		if records[i], err = b.codec.Decode(version, data); err != nil {
			return err
		}
	}
	if len(records) > 0 {
		if err := b.commit(first, records); err != nil {
			return err // They stay pending, or the next token would leave them out.
		}
	}
	b.first, b.pending = first+uint64(len(records)), slices.Delete(b.pending, 0, min(len(records), len(b.pending)))
	return nil
}
