// Package files keeps bytes of any length in central's own store.
package files

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"math"
	"slices"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	filePrefix = "books/file/" // name, part
	partSize   = 256 << 10
)

// File is bytes of any length, held and stored as compressed parts.
type File struct{ parts [][]byte }

// Write adds to the file's end. Each call ends a part, so it should bring many bytes.
func (f *File) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, partSize) {
		f.parts = append(f.parts, bytes.Clone(wire.Compress(part))) // The clone drops spare capacity.
	}
	return len(p), nil
}

// Build makes a file of writes of any size.
func Build(write func(io.Writer) error) (*File, error) {
	f := &File{}
	w := bufio.NewWriterSize(f, partSize)
	return f, cmp.Or(write(w), w.Flush())
}

// Reader reads the file from its start.
func (f *File) Reader() io.Reader { return &fileReader{parts: f.parts} }

type fileReader struct {
	parts  [][]byte
	unread []byte
}

func (r *fileReader) Read(p []byte) (_ int, err error) {
	for len(r.unread) == 0 {
		if len(r.parts) == 0 {
			return 0, io.EOF
		}
		if r.unread, err = wire.Expand(r.parts[0]); err != nil {
			return 0, err
		}
		r.parts = r.parts[1:]
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

// Put is not atomic. A file counts only once the record that names it is stored.
func Put(db *kv.DB, name string, f *File) error {
	prefix, batch := filePrefix+name+"/", db.Batch()
	// An attempt that crashed may have left more parts than this one has.
	batch.DeleteRange(kv.Range{Prefix: prefix, From: kv.Key(prefix, uint64(len(f.parts)))}, nil)
	for i, part := range f.parts {
		batch.Put(kv.Key(prefix, uint64(i)), part)
	}
	return batch.Flush()
}

// Get reads a file. One that was never stored is empty.
func Get(db *kv.DB, name string) (*File, error) {
	f := &File{}
	for pair, err := range db.Scan(kv.Range{Prefix: filePrefix + name + "/"}) {
		if err != nil {
			return nil, err
		}
		f.parts = append(f.parts, pair.Value)
	}
	return f, nil
}

// PutJSON stores a value as a file.
func PutJSON[T any](db *kv.DB, name string, value T) error {
	f, err := Build(func(w io.Writer) error { return json.NewEncoder(w).Encode(value) })
	if err != nil {
		return err
	}
	return Put(db, name, f)
}

// GetJSON reads what [PutJSON] stored.
func GetJSON[T any](db *kv.DB, name string) (T, error) { return GetSomeJSON[T](db, name, nil) }

// GetSomeJSON is [GetJSON] without the lines that skip picks, which spares decoding them. A nil skip picks none.
func GetSomeJSON[T any](db *kv.DB, name string, skip func(line []byte) bool) (value T, _ error) {
	f, err := Get(db, name)
	if err == nil && skip != nil {
		f, err = f.without(skip)
	}
	if err != nil {
		return value, err
	}
	if err := json.NewDecoder(f.Reader()).Decode(&value); err != nil {
		return value, kv.Damaged(name + ": " + err.Error())
	}
	return value, nil
}

func (f *File) without(skip func(line []byte) bool) (*File, error) {
	return Build(func(w io.Writer) error {
		lines := bufio.NewScanner(f.Reader())
		lines.Buffer(nil, math.MaxInt)
		for lines.Scan() {
			if skip(lines.Bytes()) {
				continue
			}
			if _, err := w.Write(lines.Bytes()); err != nil {
				return err
			}
		}
		return lines.Err()
	})
}
