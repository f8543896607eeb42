package wire

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxExpanded bounds what one damaged or hostile frame can make us allocate.
const maxExpanded = 32 << 20

// The constructors fail only on invalid options, and these are constant.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(256<<10), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(2), zstd.WithDecoderMaxMemory(maxExpanded))
		return d
	})
)

// Compress returns src as one zstd frame, which carries its own checksum.
func Compress(src []byte) []byte { return encoder().EncodeAll(src, nil) }

// Expand undoes [Compress].
func Expand(src []byte) ([]byte, error) {
	out, err := decoder().DecodeAll(src, nil)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return out, nil
}
