package ledger

import (
	"fmt"
	"iter"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// A piece of a run ends with the device that takes it to this many bytes, before compression.
const pieceBytes = 32 << 10

// sums yields sums in the order of [compareSums], and ends after an error. It may reuse what it has yielded.
type sums = iter.Seq2[*sum, error]

func listed(all []sum) sums {
	return func(yield func(*sum, error) bool) {
		for i := range all {
			if !yield(&all[i], nil) {
				return
			}
		}
	}
}

// interleaved yields the sums of both.
func interleaved(a, b sums) sums {
	return func(yield func(*sum, error) bool) {
		pull, stop := iter.Pull2(b)
		defer stop()
		other, otherErr, more := pull()
		for s, err := range a {
			for ; err == nil && more && otherErr == nil && compareSums(other, s) < 0; other, otherErr, more = pull() {
				if !yield(other, nil) {
					return
				}
			}
			if !yield(s, err) || err != nil {
				return
			}
		}
		for more && yield(other, otherErr) {
			other, otherErr, more = pull()
		}
	}
}

// runKeys is the prefix of a run's pieces. Each is filed under its last device, so that a seek finds the one that holds a device.
func runKeys(number uint64) string { return string(kv.Key(piecePrefix, number)) }

// write stores the run's sums, with like ones added up, and counts them and their bytes.
func (r *run) write(batch *kv.Batch, all sums) error {
	var piece []byte
	var held sum
	var previous string
	put := func(endsPiece bool) {
		piece, previous = r.appendSum(piece, previous, &held), held.Device
		r.Sums++
		if endsPiece {
			packed := wire.Compress(piece)
			batch.Put([]byte(runKeys(r.Number)+held.Device), packed)
			r.Bytes += int64(len(packed))
			piece, previous = piece[:0], ""
		}
	}
	for s, err := range all {
		switch {
		case err != nil:
			return err
		case held.Entries == 0:
			held = *s
		case compareSums(&held, s) == 0:
			held.Add(&s.Total)
			held.starts = held.join(s.starts)
		default:
			put(len(piece) >= pieceBytes && s.Device != held.Device)
			held = *s
		}
	}
	put(true)
	return nil
}

func (r *run) appendSum(dst []byte, previous string, s *sum) []byte {
	dst = wire.Bits(wire.Text(wire.Suffix(dst, previous, s.Device), s.Currency), s.charged)
	dst = wire.Ints(dst, s.First-r.First, r.Last-s.Last)
	dst = wire.Uints(dst, s.Entries, s.Up, s.Down, s.Billable, s.WithdrawnUp, s.WithdrawnDown)
	if s.charged {
		dst = wire.Text(dst, s.Amount.String())
	}
	return dst
}

func (r *run) readSum(from *wire.Reader, previous string) (s sum) {
	s.Device, s.Currency = from.Suffix(previous), from.Text()
	from.Bits(&s.charged)
	s.starts = starts{r.First + from.Int(), r.Last - from.Int()}
	s.Entries, s.Up, s.Down, s.Billable, s.WithdrawnUp, s.WithdrawnDown = from.Uint(), from.Uint(), from.Uint(), from.Uint(), from.Uint(), from.Uint()
	if s.charged {
		var err error
		if s.Amount, err = decimal.NewFromString(from.Text()); err != nil {
			from.Fail()
		}
	}
	return s
}

// read yields the run's sums, or only those of a device if one is given.
func (r *run) read(view kv.View, device string) sums {
	return func(yield func(*sum, error) bool) {
		count, keys := 0, runKeys(r.Number)
		for pair, err := range view.Scan(kv.Range{Prefix: keys, From: []byte(keys + device)}) {
			if err != nil {
				yield(nil, err)
				return
			}
			piece, err := wire.Expand(pair.Value)
			from := wire.Read(piece)
			var s sum
			for ; from.More(); count++ {
				s = r.readSum(&from, s.Device)
				if !from.Failed() && (device == "" || s.Device == device) && !yield(&s, nil) {
					return
				}
			}
			if err != nil || from.Failed() {
				yield(nil, kv.Damaged(fmt.Sprintf("the sums of the entries pruned up to %d are malformed", r.Number)))
				return
			}
			if device != "" {
				return
			}
		}
		if device == "" && count != r.Sums {
			yield(nil, kv.Damaged(fmt.Sprintf("the entries pruned up to %d have %d of their %d sums", r.Number, count, r.Sums)))
		}
	}
}
