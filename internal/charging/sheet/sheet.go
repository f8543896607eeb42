// Package sheet reads CSV as spreadsheets and people save it: with any common separator and line ending,
// titles above the header, empty rows, and padded cells.
package sheet

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// Fault is what is wrong at one line of a sheet. Any other error is a failure to read.
type Fault struct {
	Line int
	Text string
}

func (f *Fault) Error() string { return fmt.Sprintf("line %d: %s", f.Line, f.Text) }

// Row is the cells of one record, as they were saved.
type Row struct {
	Line  int
	Cells []string
}

// Cell returns a cell's text, which is empty if the row has no such cell.
func (r Row) Cell(i int) string {
	if i < 0 || i >= len(r.Cells) {
		return ""
	}
	text := Trim(r.Cells[i])
	// A formula such as ="007" may itself be in quotes, where formulaCells leaves it.
	if inner, isFormula := strings.CutPrefix(text, `="`); isFormula && strings.HasSuffix(inner, `"`) {
		return inner[:len(inner)-1]
	}
	return text
}

// Fault returns a fault at the row's line.
func (r Row) Fault(format string, args ...any) error {
	return &Fault{r.Line, fmt.Sprintf(format, args...)}
}

// Reader gives the rows under a header.
type Reader struct {
	Header     Row
	records    *csv.Reader
	linesAbove int
}

// Open finds the header of UTF-8 text: the first row that has all the needed columns.
// If there is none, the [*Fault] lists the likeliest row's cells, and ends with the remedy.
func Open(text io.Reader, needed []Column, remedy string) (*Reader, error) {
	lines := Lines(text)
	start, err := lines.Peek(headerReach)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	header, err := findHeader(start, needed, remedy)
	if err != nil {
		return nil, err
	}
	_, _ = lines.Discard(header.offset) // That much was peeked at.
	r := &Reader{records: newRecords(lines, header.separator), linesAbove: header.line - 1}
	r.Header, err = r.read()
	r.Header.Cells = slices.Clone(r.Header.Cells)
	return r, err
}

// Separator is the character between cells.
func (r *Reader) Separator() rune { return r.records.Comma }

// Next returns the next row that is not empty, which lasts until the next call, or io.EOF. Reading may go on after a [*Fault].
func (r *Reader) Next() (Row, error) {
	row, err := r.read()
	for err == nil && !slices.ContainsFunc(row.Cells, filled) {
		row, err = r.read()
	}
	if width := len(r.Header.Cells); len(row.Cells) > width && slices.ContainsFunc(row.Cells[width:], filled) {
		return row, row.Fault("the row has %d cells, and the header %d; put a cell that holds the separator in quotes", len(row.Cells), width)
	}
	return row, err
}

func (r *Reader) read() (Row, error) {
	cells, err := r.records.Read()
	if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
		return Row{}, &Fault{r.linesAbove + malformed.StartLine, malformed.Err.Error()}
	} else if err != nil {
		return Row{}, err
	}
	line, _ := r.records.FieldPos(0)
	return Row{r.linesAbove + line, cells}, nil
}

func newRecords(text io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(transform.NewReader(text, &formulaCells{}))
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = separator, -1, true
	// With tabs between cells, trimming would swallow an empty cell.
	records.TrimLeadingSpace = separator != '\t'
	return records
}

// Lines gives the lines that a [Row] counts. It mends a file whose lines end in a carriage return alone, as a Mac's spreadsheet may save it.
func Lines(text io.Reader) *bufio.Reader {
	lines := bufio.NewReaderSize(text, headerReach)
	if start, _ := lines.Peek(headerReach); bytes.ContainsRune(start, '\n') {
		return lines
	}
	return bufio.NewReaderSize(transform.NewReader(lines, runes.Map(func(r rune) rune {
		if r == '\r' {
			return '\n'
		}
		return r
	})), headerReach)
}

// Trim drops the spaces around a cell, also those that do not show.
func Trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' })
}

func filled(cell string) bool { return Trim(cell) != "" }

var scientific = regexp.MustCompile(`^\d([.,]\d+[Ee]\+?|[Ee]\+)\d+$`)

// CheckDigits refuses an id such as 8.98601E+18.
func CheckDigits(id string) error {
	if strings.ContainsAny(id, "+.,") && scientific.MatchString(id) {
		return errors.New("a spreadsheet has taken this id for a number and lost its digits; format the column as text, and enter the ids again")
	}
	return nil
}
