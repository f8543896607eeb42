package oldqueue

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server/avl"
)

// JetStream keeps a stream in numbered blocks of a few MiB. A block is a run of records, each of which is:
// its length (4), sequence (8), time (8), the subject's length (2), the subject,
// the headers' length (4) if it has any, the headers and payload, and a checksum (8).
const (
	recordHead    = 22
	recordSum     = 8
	hasHeaders    = 1 << 31 // in the length
	isErased      = 1 << 63 // in the sequence
	isTombstone   = 1 << 62 // in the sequence
	longestRecord = 2 << 20 // The broker took no message over 1 MiB.
)

// record points into its block, and is valid until the next record is read.
type record struct {
	sequence                  uint64
	stored                    int64
	subject, headers, payload []byte
}

func (r record) isMessage() bool { return r.sequence != 0 && r.sequence&(isErased|isTombstone) == 0 }

// header returns the value of a header, or nothing.
func (r record) header(name string) string {
	_, rest, _ := bytes.Cut(r.headers, []byte("\r\n"+name+":"))
	value, _, _ := bytes.Cut(rest, []byte("\r\n"))
	return strings.TrimLeft(string(value), " ")
}

type stream struct {
	dir string
	// removed holds the sequences that have a tombstone. Their records may still be in an earlier block.
	removed avl.SequenceSet
	// ended is the time in the last record.
	ended int64
}

// survey notes the tombstones, reports damage, and shows visit every message, removed or not.
func (s *stream) survey(ctx context.Context, damaged func(Damage), visit func(record)) error {
	for r, err := range s.records(ctx, damaged) {
		switch {
		case err != nil:
			return err
		case r.isMessage():
			visit(r)
		case r.sequence&isTombstone != 0:
			s.removed.Insert(r.sequence &^ isTombstone)
		}
		s.ended = cmp.Or(r.stored, s.ended) // An erased record has no time.
	}
	return nil
}

// after yields the messages past a sequence that were not removed. survey must come first.
func (s *stream) after(ctx context.Context, sequence uint64) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		for r, err := range s.records(ctx, func(Damage) {}) {
			present := r.isMessage() && r.sequence > sequence && !s.removed.Exists(r.sequence)
			if (present || err != nil) && !yield(r, err) {
				return
			}
		}
	}
}

// records yields the whole records in the order of their writing. It passes over damage, and reports it once for each block.
func (s *stream) records(ctx context.Context, damaged func(Damage)) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		numbers, err := s.blocks()
		if err != nil {
			yield(record{}, err)
			return
		}
		for _, number := range numbers {
			path := filepath.Join(s.dir, "msgs", strconv.Itoa(number)+".blk")
			block, err := os.ReadFile(path)
			if err := cmp.Or(ctx.Err(), err); err != nil {
				yield(record{}, err)
				return
			}
			sum, unreadable := checksum(filepath.Base(s.dir)+"-"+strconv.Itoa(number)), 0
			for len(block) > 0 {
				r, length := readRecord(block, sum)
				if length == 0 {
					unreadable++
				} else if !yield(r, nil) {
					return
				}
				block = block[max(length, 1):]
			}
			if unreadable > 0 {
				damaged(Damage{path, unreadable})
			}
		}
	}
}

func (s *stream) blocks() (numbers []int, _ error) {
	files, err := list(filepath.Join(s.dir, "msgs"))
	for _, file := range files {
		name, isBlock := strings.CutSuffix(file.Name(), ".blk")
		if number, err := strconv.Atoi(name); isBlock && err == nil {
			numbers = append(numbers, number)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

// list takes a missing folder for an empty one.
func list(dir string) ([]fs.DirEntry, error) {
	files, err := os.ReadDir(dir)
	return files, unlessMissing(err)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// checksum is JetStream's, which is keyed by the name of what it covers.
func checksum(name string) hash.Hash64 {
	key := sha256.Sum256([]byte(name))
	sum, _ := highwayhash.New64(key[:]) // It fails only on a key of another length.
	return sum
}

// readRecord returns the record that data starts with. The length is 0 if it starts with none.
func readRecord(data []byte, sum hash.Hash64) (_ record, length int) {
	if len(data) < recordHead+recordSum {
		return record{}, 0
	}
	marked := binary.LittleEndian.Uint32(data)
	length = int(marked &^ hasHeaders)
	subjectEnd := recordHead + int(binary.LittleEndian.Uint16(data[20:]))
	body := subjectEnd
	if marked&hasHeaders != 0 {
		body += 4
	}
	if length > min(len(data), longestRecord) || length < body+recordSum {
		return record{}, 0
	}
	end := length - recordSum
	sum.Reset()
	sum.Write(data[4:20])
	sum.Write(data[recordHead:subjectEnd])
	sum.Write(data[body:end])
	if sum.Sum64() != binary.LittleEndian.Uint64(data[end:]) {
		return record{}, 0
	}
	// The checksum leaves out the headers' stored length, so their empty last line is what marks their end.
	payload := body
	if body > subjectEnd {
		const lastLine = "\r\n\r\n"
		at := bytes.Index(data[body:end], []byte(lastLine))
		if at < 0 {
			return record{}, 0
		}
		payload += at + len(lastLine)
	}
	return record{
		sequence: binary.LittleEndian.Uint64(data[4:]), stored: int64(binary.LittleEndian.Uint64(data[12:])),
		subject: data[recordHead:subjectEnd], headers: data[body:payload], payload: data[payload:end],
	}, length
}
