package rate

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"os"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

// runBytes of packed heartbeats, about 150,000, are sorted in memory at a time.
const runBytes = 4 << 20

var codec = billing.InputCodec()

// sorter puts heartbeats in the order of their times, then of their bytes, as a counter rises, and then of their lines.
// It writes sorted runs to files and merges them, so a file of any size fits.
type sorter struct {
	dir    string
	packed []byte
	slots  []slot
	runs   []string
}

type slot struct {
	seconds    int64
	bytes      uint64
	nanos      int32
	start, end int32
}

type sorted struct {
	line int
	// The heartbeat is billed lag milliseconds after its timestamp. fileLag is the lag that would keep the file's order.
	lag, fileLag int64
	input        billing.Input
}

func (s *sorted) at() time.Time {
	stamp := s.input.Heartbeat.Timestamp
	return time.Unix(stamp.Unix()+s.lag/1000, int64(stamp.Nanosecond())+s.lag%1000*1e6)
}

func (s *sorter) add(next sorted) (err error) {
	start := len(s.packed)
	if s.packed, err = codec.Append(wire.Ints(wire.Len(s.packed, next.line), next.lag, next.fileLag), next.input); err != nil {
		return err
	}
	h, at := &next.input.Heartbeat, next.at()
	s.slots = append(s.slots, slot{at.Unix(), h.Up + h.Down, int32(at.Nanosecond()), int32(start), int32(len(s.packed))})
	if len(s.packed) < runBytes {
		return nil
	}
	return s.writeRun()
}

func (s *sorter) writeRun() error {
	file, err := os.CreateTemp(s.dir, "run")
	if err != nil {
		return err
	}
	slices.SortFunc(s.slots, func(a, b slot) int {
		return cmp.Or(cmp.Compare(a.seconds, b.seconds), int(a.nanos-b.nanos), cmp.Compare(a.bytes, b.bytes), int(a.start-b.start))
	})
	w := bufio.NewWriter(file)
	for _, slot := range s.slots {
		_, _ = w.Write(wire.Text(w.AvailableBuffer(), s.packed[slot.start:slot.end])) // Flush reports it.
	}
	s.runs, s.packed, s.slots = append(s.runs, file.Name()), s.packed[:0], s.slots[:0]
	return errors.Join(w.Flush(), file.Close())
}

// run is a file of sorted heartbeats, and the next one in it.
type run struct {
	index  int
	in     *bufio.Reader
	buffer []byte
	next   sorted
}

func (r *run) advance() error {
	size, err := binary.ReadUvarint(r.in)
	if err != nil {
		return err
	}
	r.buffer = slices.Grow(r.buffer[:0], int(size))[:size]
	if _, err := io.ReadFull(r.in, r.buffer); err != nil {
		return err
	}
	packed := wire.Read(r.buffer)
	r.next.line, r.next.lag, r.next.fileLag = int(packed.Uint()), packed.Int(), packed.Int()
	r.next.input, err = codec.Decode(codec.Version, packed.Rest())
	return err
}

func (r *run) compare(other *run) int {
	a, b := &r.next.input.Heartbeat, &other.next.input.Heartbeat
	return cmp.Or(r.next.at().Compare(other.next.at()), cmp.Compare(a.Up+a.Down, b.Up+b.Down), r.index-other.index)
}

// sorted yields everything that was added.
func (s *sorter) sorted() iter.Seq2[sorted, error] {
	return func(yield func(sorted, error) bool) {
		var heads []*run // in order
		err := s.writeRun()
		requeue := func(r *run) {
			if err = r.advance(); err == nil {
				i, _ := slices.BinarySearchFunc(heads, r, (*run).compare)
				heads = slices.Insert(heads, i, r)
			} else if errors.Is(err, io.EOF) {
				err = nil
			}
		}
		for i := 0; i < len(s.runs) && err == nil; i++ {
			var file *os.File
			if file, err = os.Open(s.runs[i]); err == nil {
				defer func() { _ = file.Close() }() // It was only read.
				requeue(&run{index: i, in: bufio.NewReader(file)})
			}
		}
		for err == nil && len(heads) > 0 {
			first := heads[0]
			heads = slices.Delete(heads, 0, 1)
			if !yield(first.next, nil) {
				return
			}
			requeue(first)
		}
		if err != nil {
			yield(sorted{}, err)
		}
	}
}
