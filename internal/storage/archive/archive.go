// Package archive is the container of savepoints, backups and exports: a header line, named
// parts, and an end mark. Each part's checksum covers everything before it too, so a part
// that is altered, moved or missing is noticed, and so is a file that was cut short.
package archive

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"math"

	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	maxPart = 32 << 20
	// A part starts with the lengths of its name and its data.
	partHead = 2 + 4
)

// formatOf returns the version in which a kind of file is written. Each kind has its own,
// so that an older central still imports a newer gateway's export.
func formatOf(kind string) int {
	if kind == "backup" {
		return 3
	}
	return 1
}

// Part is one named piece of a file.
type Part struct {
	Name string
	Data []byte
	// Offset is where Data starts in the file. Reading sets it.
	Offset int64
}

// Writer writes a file. After a failure it does nothing, and reports the cause again.
type Writer struct {
	out io.Writer
	sum uint32
	err error
}

// NewWriter starts a file of the given kind.
func NewWriter(out io.Writer, kind string) *Writer {
	_, err := fmt.Fprintf(out, "meterd %s %d\n", kind, formatOf(kind))
	return &Writer{out: out, err: err}
}

// Add writes one part. Its name must not be empty.
func (w *Writer) Add(name string, data []byte) error {
	if w.err == nil && (len(name) > math.MaxUint16 || len(data) > maxPart) {
		// Read refuses such a part, and that would show only when the file is needed.
		w.err = fmt.Errorf("part %.40q is too large: a name takes up to %d bytes, and data up to %d", name, math.MaxUint16, maxPart)
	}
	head := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(nil, uint16(len(name))), uint32(len(data)))
	head = append(head, name...)
	w.sum = crc32.Update(crc32.Update(w.sum, crc32.IEEETable, head), crc32.IEEETable, data)
	for _, piece := range [][]byte{head, data, binary.BigEndian.AppendUint32(nil, w.sum)} {
		if w.err == nil {
			_, w.err = w.out.Write(piece)
		}
	}
	return w.err
}

// Close writes the end mark, which is a part without a name.
func (w *Writer) Close() error { return w.Add("", nil) }

// Read yields the parts of a file of the given kind. The file is whole only if the loop ends without an error.
func Read(in io.Reader, kind string) iter.Seq2[Part, error] {
	return func(yield func(Part, error) bool) {
		r := &reader{in: bufio.NewReader(in)}
		err := r.header(kind)
		for err == nil {
			var part Part
			if part, err = r.part(); err == nil && part.Name == "" {
				if _, more := r.in.ReadByte(); errors.Is(more, io.EOF) {
					return
				}
				err = kv.Damaged(fmt.Sprintf("bytes follow the end mark at offset %d", r.offset))
			}
			if err == nil && !yield(part, nil) {
				return
			}
		}
		yield(Part{}, err)
	}
}

type reader struct {
	in     *bufio.Reader
	offset int64
	sum    uint32
}

func (r *reader) header(kind string) error {
	line, err := r.in.ReadSlice('\n') // A line that is cut short fails the checks below.
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return err
	}
	var found string
	var version int
	switch _, err := fmt.Sscanf(string(line), "meterd %s %d\n", &found, &version); {
	case err != nil || version < 1:
		return kv.Damaged("it does not start as a meterd " + kind + " does")
	case found != kind:
		return fmt.Errorf("it is a meterd %q file, not %q", found, kind)
	case version > formatOf(kind):
		return fmt.Errorf("%w: format %d, and this build reads up to %d", kv.ErrNewer, version, formatOf(kind))
	}
	r.offset = int64(len(line))
	return nil
}

func (r *reader) part() (Part, error) {
	start := r.offset
	head, err := r.next(partHead)
	if err != nil {
		return Part{}, err
	}
	nameSize, size := int(binary.BigEndian.Uint16(head)), binary.BigEndian.Uint32(head[2:])
	if size > maxPart {
		return Part{}, kv.Damaged(fmt.Sprintf("the part at offset %d claims %d bytes", start, size))
	}
	end := nameSize + int(size)
	body, err := r.next(end + 4)
	if err != nil {
		return Part{}, err
	}
	r.sum = crc32.Update(crc32.Update(r.sum, crc32.IEEETable, head), crc32.IEEETable, body[:end])
	if r.sum != binary.BigEndian.Uint32(body[end:]) {
		return Part{}, kv.Damaged(fmt.Sprintf("the part at offset %d fails its checksum", start))
	}
	return Part{string(body[:nameSize]), body[nameSize:end:end], start + partHead + int64(nameSize)}, nil
}

func (r *reader) next(size int) ([]byte, error) {
	data := make([]byte, size)
	n, err := io.ReadFull(r.in, data)
	r.offset += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, kv.Damaged(fmt.Sprintf("the file is cut short at offset %d", r.offset))
	}
	return data, err
}
