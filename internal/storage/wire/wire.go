// Package wire holds the varint framing and the compression that every stored format shares.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// ErrMalformed reports bytes that are cut short or do not fit their format.
var ErrMalformed = errors.New("malformed record")

// ErrNewer reports a format that this build does not know.
var ErrNewer = errors.New("written by a newer meterd")

// Uints appends each value as an unsigned varint.
func Uints(dst []byte, values ...uint64) []byte {
	for _, v := range values {
		dst = binary.AppendUvarint(dst, v)
	}
	return dst
}

// Ints appends each value as a signed varint.
func Ints(dst []byte, values ...int64) []byte {
	for _, v := range values {
		dst = binary.AppendVarint(dst, v)
	}
	return dst
}

// Len appends the length of a list, for [Reader.Len].
func Len(dst []byte, n int) []byte { return binary.AppendUvarint(dst, uint64(n)) }

// Text appends a length and the bytes.
func Text[S ~string | ~[]byte](dst []byte, s S) []byte { return append(Len(dst, len(s)), s...) }

// Suffix appends how many bytes a text shares with the start of base, and then its other bytes.
func Suffix(dst []byte, base, text string) []byte {
	shared := 0
	for shared < min(len(base), len(text)) && base[shared] == text[shared] {
		shared++
	}
	return Text(Len(dst, shared), text[shared:])
}

// Bits appends up to 64 booleans as one varint, the first in the lowest bit.
func Bits(dst []byte, bits ...bool) []byte {
	var packed uint64
	for i, set := range bits {
		if set {
			packed |= 1 << i
		}
	}
	return binary.AppendUvarint(dst, packed)
}

// Begin reserves room for the length of what is appended next. [End] fills it in.
func Begin(dst []byte) (out []byte, start int) { return append(dst, 0), len(dst) + 1 }

// End frames dst[start:] as [Text] would have, without a scratch buffer.
func End(dst []byte, start int) []byte {
	size := len(dst) - start
	if size < 0x80 {
		dst[start-1] = byte(size)
		return dst
	}
	var head [binary.MaxVarintLen64]byte
	n := binary.PutUvarint(head[:], uint64(size))
	dst = append(dst, head[:n-1]...)
	copy(dst[start+n-1:], dst[start:start+size])
	copy(dst[start-1:], head[:n])
	return dst
}

// Reader reads what the append functions wrote. After a failure every read gives zero,
// so callers check [Reader.Close] once.
type Reader struct {
	src []byte
	// at is an offset, since moving a slice on would cost a write barrier for each value.
	at     int
	failed bool
}

// Read starts a reader on src.
func Read(src []byte) Reader { return Reader{src: src} }

// Fail marks the input as malformed.
func (r *Reader) Fail() { *r = Reader{failed: true} }

// Failed reports whether a read has failed.
func (r *Reader) Failed() bool { return r.failed }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.src[r.at:] }

// More reports whether bytes remain.
func (r *Reader) More() bool { return r.at < len(r.src) }

// Close reports a failed read, or bytes left over.
func (r *Reader) Close() error {
	if r.failed {
		return ErrMalformed
	}
	if r.More() {
		return fmt.Errorf("%w: %d bytes left over", ErrMalformed, len(r.Rest()))
	}
	return nil
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	if r.at < len(r.src) && r.src[r.at] < 0x80 {
		r.at++
		return uint64(r.src[r.at-1])
	}
	v, n := binary.Uvarint(r.Rest())
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.at += n
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	zigzag := r.Uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

// Ints reads a signed varint into each target.
func (r *Reader) Ints(targets ...*int64) {
	for _, target := range targets {
		*target = r.Int()
	}
}

// Bits reads what [Bits] wrote.
func (r *Reader) Bits(targets ...*bool) {
	packed := r.Uint()
	for i, target := range targets {
		*target = packed&(1<<i) != 0
	}
}

// Len reads the length of a list whose elements take a byte or more each.
// A damaged length therefore cannot cause a large allocation.
func (r *Reader) Len() int {
	n := r.Uint()
	if n > uint64(len(r.Rest())) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads what [Text] wrote. The result shares memory with the input.
func (r *Reader) Bytes() []byte {
	n := r.Len()
	b := r.Rest()[:n:n]
	r.at += n
	return b
}

// Text reads what [Text] wrote, as a copy.
func (r *Reader) Text() string { return string(r.Bytes()) }

// Suffix reads what [Suffix] wrote, of up to 4 KiB. Without a limit, a few bytes could repeat a long text many times.
func (r *Reader) Suffix(base string) string {
	shared, rest := r.suffix(len(base))
	return base[:shared] + string(rest)
}

// SuffixOver is [Reader.Suffix] in the memory of its base.
func (r *Reader) SuffixOver(base []byte) []byte {
	shared, rest := r.suffix(len(base))
	return append(base[:shared], rest...)
}

func (r *Reader) suffix(baseLength int) (shared uint64, rest []byte) {
	const maxLength = 4 << 10
	shared, rest = r.Uint(), r.Bytes()
	if shared > uint64(baseLength) || shared+uint64(len(rest)) > maxLength {
		r.Fail()
		return 0, nil
	}
	return shared, rest
}

// Skip passes over some varints, faster than reading them would.
func (r *Reader) Skip(count int) {
	at := r.at
	for ; count > 0 && at < len(r.src); at++ {
		count -= int(^r.src[at] >> 7)
	}
	if r.at = at; count > 0 {
		r.Fail()
	}
}

// List reads a length and that many elements. An empty list is nil.
func List[T any](r *Reader, element func() T) []T { return ListOver(r, nil, element) }

// ListOver is [List] in the memory of an old list, if that has room.
func ListOver[T any](r *Reader, old []T, element func() T) []T {
	n := r.Len()
	// An element may be far larger than its encoding, so a long list must prove itself as it grows.
	list := slices.Grow(old[:0], min(n, 1<<10))
	for len(list) < n && !r.failed {
		list = append(list, element())
	}
	return list
}
