package ledger

import (
	"os"

	"github.com/meterd/meterd/internal/storage/wire"
)

// spool keeps a throwaway ledger's blocks in a plain file, and leaves only their places to the store.
// Badger maps its tables, so there each byte written would count as resident memory. A nil spool keeps nothing.
type spool struct {
	file *os.File
	size int64
	// err is the first failure to write.
	err error
}

// put returns what to store for a block's record.
func (s *spool) put(data []byte) []byte {
	if s == nil {
		return data
	}
	if s.err == nil {
		_, s.err = s.file.WriteAt(data, s.size)
	}
	s.size += int64(len(data))
	return wire.Ints(nil, s.size-int64(len(data)), int64(len(data)))
}

func (s *spool) failure() error {
	if s == nil {
		return nil
	}
	return s.err
}

// unspooled makes a decoder of a block's record read what put returned.
func unspooled[T any](s *spool, decode func([]byte) (T, error)) func([]byte) (T, error) {
	if s == nil {
		return decode
	}
	return func(place []byte) (none T, _ error) {
		r := wire.Read(place)
		offset, data := r.Int(), make([]byte, r.Int())
		if _, err := s.file.ReadAt(data, offset); err != nil {
			return none, err
		}
		return decode(data)
	}
}
