package report

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/meterd/meterd/internal/format"
)

// Format is a way to print rows. It is also a flag's value.
type Format string

// The formats.
const (
	Table Format = "table"
	JSON  Format = "json"
	CSV   Format = "csv"
	// Excel is CSV that a spreadsheet opens unharmed.
	Excel Format = "excel"
)

// byteOrderMark makes Excel read a file as UTF-8, and not in the system's code page.
const byteOrderMark = "\uFEFF"

func (f *Format) isCSV() bool { return *f == CSV || *f == Excel }

func (f *Format) String() string { return string(*f) }

// Type names the choices in a command's help.
func (*Format) Type() string { return "table|json|csv|excel" }

// Set checks a typed format.
func (f *Format) Set(typed string) error {
	*f = Format(strings.ToLower(typed))
	if *f != Table && *f != JSON && !f.isCSV() {
		return errors.New("it must be table, json or csv, or excel for a spreadsheet")
	}
	return nil
}

// tablePage rows are aligned together, which bounds memory.
const tablePage = 5000

// Writer prints rows of one shape. Nothing is sure to show before Flush.
type Writer struct {
	format  Format
	shape   Row
	columns []string
	out     *bufio.Writer
	csv     *csv.Writer
	table   *tabwriter.Writer
	rows    int
	headed  bool
	// flat and cells are reused for each line.
	flat  Row
	cells []string
}

// NewWriter prints rows like shape. A table shows only the named columns, if any are named.
func NewWriter(out io.Writer, format Format, shape Row, columns ...string) *Writer {
	w := &Writer{format: format, shape: shape, columns: columns, out: bufio.NewWriter(out)}
	w.csv, w.table = csv.NewWriter(w.out), tabwriter.NewWriter(w.out, 0, 0, 2, ' ', 0)
	return w
}

// Rows counts those written.
func (w *Writer) Rows() int { return w.rows }

// Write prints one row.
func (w *Writer) Write(row Row) error {
	w.rows++
	if w.format == JSON {
		_, err := w.out.Write(append(row.AppendJSON(w.out.AvailableBuffer()), '\n'))
		return err
	}
	err := cmp.Or(w.head(row), w.line(row, w.cell, Field.shown))
	if err == nil && w.rows%tablePage == 0 {
		return w.Flush()
	}
	return err
}

func (w *Writer) head(row Row) error {
	if w.headed {
		return nil
	}
	w.headed = true
	if w.format == Excel {
		_, _ = w.out.WriteString(byteOrderMark) // Flush reports it.
	}
	return w.line(row, func(f Field) string { return f.name }, func(f Field) string { return strings.ToUpper(f.label()) })
}

func (w *Writer) line(row Row, inCSV, inTable func(Field) string) error {
	w.flat, w.cells = row.appendFlat(w.flat[:0]), w.cells[:0]
	for _, f := range w.flat {
		if w.format.isCSV() {
			w.cells = append(w.cells, inCSV(f))
		} else if w.columns == nil || slices.Contains(w.columns, f.label()) {
			w.cells = append(w.cells, inTable(f))
		}
	}
	if w.format.isCSV() {
		return w.csv.Write(w.cells)
	}
	_, err := io.WriteString(w.table, strings.Join(w.cells, "\t")+"\n")
	return err
}

// Flush shows what has been written. CSV has its header even without rows.
func (w *Writer) Flush() (err error) {
	if w.format.isCSV() {
		err = w.head(w.shape)
	}
	w.csv.Flush()
	return cmp.Or(err, w.table.Flush(), w.out.Flush())
}

// WriteAll writes a row for each item, and shows them.
func WriteAll[T any](w *Writer, items []T, row func(T) Row) error {
	for _, item := range items {
		if err := w.Write(row(item)); err != nil {
			return err
		}
	}
	return w.Flush()
}

// One prints a single row. As a table, that is a line for each field that has a value.
func One(out io.Writer, format Format, row Row) error {
	w := NewWriter(out, format, row)
	if format != Table {
		return cmp.Or(w.Write(row), w.Flush())
	}
	for _, f := range row.flat() {
		if f.value != "" {
			_, _ = io.WriteString(w.table, f.label()+"\t"+f.shown()+"\n") // Flush reports it.
		}
	}
	return w.Flush()
}

func (w *Writer) cell(f Field) string {
	switch {
	case f.kind != text:
		return f.value
	case w.format == Excel:
		return format.SpreadsheetText(f.value)
	}
	return format.CSVText(f.value)
}

func (f Field) label() string { return strings.TrimSuffix(f.name, secondsSuffix) }

func (f Field) shown() string {
	if f.kind != duration {
		return Printable(cmp.Or(f.value, "-"))
	}
	d, _ := time.ParseDuration(f.value + "s") // It was written from one.
	precision := time.Microsecond
	for precision < time.Second && d > 1000*precision {
		precision *= 10
	}
	return d.Round(precision).String()
}

// Printable quotes text that holds anything a terminal would act on or hide.
func Printable(s string) string {
	if strings.ContainsFunc(s, func(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(s)
	}
	return s
}
