package rate

import (
	"iter"
	"os"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// spool is a throwaway store that keeps its values in a plain file, and only their places in Badger.
// Badger maps its tables, so each byte written there would count as resident memory.
type spool struct {
	kv.Engine
	file *os.File
	size int64
}

func (s *spool) Write(pairs []kv.Pair) error {
	var values []byte
	places := make([]kv.Pair, len(pairs))
	for i, pair := range pairs {
		places[i].Key = pair.Key
		if pair.Value != nil {
			places[i].Value = wire.Ints(nil, s.size+int64(len(values)), int64(len(pair.Value)))
			values = append(values, pair.Value...)
		}
	}
	if _, err := s.file.WriteAt(values, s.size); err != nil {
		return err
	}
	s.size += int64(len(values))
	return s.Engine.Write(places)
}

func (s *spool) View() kv.View { return spoolView{s.Engine.View(), s.file} }

type spoolView struct {
	kv.View
	file *os.File
}

func (v spoolView) read(place []byte) ([]byte, error) {
	r := wire.Read(place)
	offset, value := r.Int(), make([]byte, r.Int())
	_, err := v.file.ReadAt(value, offset)
	return value, err
}

func (v spoolView) Get(key []byte) ([]byte, error) {
	place, err := v.View.Get(key)
	if err != nil {
		return nil, err
	}
	return v.read(place)
}

func (v spoolView) Scan(r kv.Range) iter.Seq2[kv.Pair, error] {
	return func(yield func(kv.Pair, error) bool) {
		for pair, err := range v.View.Scan(r) {
			if err == nil && !r.KeysOnly {
				pair.Value, err = v.read(pair.Value)
			}
			if !yield(pair, err) || err != nil {
				return
			}
		}
	}
}
