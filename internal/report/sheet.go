package report

import (
	"io"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Sheet is rows of one shape, as a command prints them and a page offers them. Each is made only when it is written.
type Sheet struct {
	shape Row
	rows  iter.Seq[Row]
}

// SheetOf has a row like shape for each item.
func SheetOf[T any](shape Row, items []T, row func(T) Row) Sheet {
	return Sheet{shape, func(yield func(Row) bool) {
		for _, item := range items {
			if !yield(row(item)) {
				return
			}
		}
	}}
}

// Messages has a row for each message, with all of its fields.
func Messages[M proto.Message](messages []M) Sheet {
	var blank M
	return SheetOf(Proto(blank), messages, func(m M) Row { return Proto(m) })
}

// Entries has a row for each entry.
func Entries(entries []*pb.Entry) Sheet { return SheetOf(Entry(nil), entries, Entry) }

// Noted ends each row with a note, unless that is empty.
func (s Sheet) Noted(note string) Sheet {
	if note == "" {
		return s
	}
	noted := func(row Row) Row { return append(slices.Clip(row), Text("note", note)) }
	return Sheet{noted(s.shape), func(yield func(Row) bool) {
		s.rows(func(row Row) bool { return yield(noted(row)) })
	}}
}

// Write prints the sheet. A table shows only the named columns, if any are named.
func (s Sheet) Write(out io.Writer, format Format, columns ...string) error {
	w := NewWriter(out, format, s.shape, columns...)
	for row := range s.rows {
		if err := w.Write(row); err != nil {
			return err
		}
	}
	return w.Flush()
}
