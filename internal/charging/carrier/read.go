package carrier

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meterd/meterd/internal/charging/sheet"
)

// MaxIDLength is the longest id that central stores, in bytes.
const MaxIDLength = 4 << 10

// Layout says where a carrier's file has what.
type Layout struct {
	DeviceColumn, BytesColumn string
	// Unit is by default the one in the column's header, or else bytes. A cell may name its own.
	Unit Unit
	// Decimal is by default the mark that the file shows.
	Decimal Mark
}

// Read sums a carrier's CSV by device, and rounds each sum to bytes. Its notes say what it assumed or left out.
// A file with a [*sheet.Fault] is refused whole.
func Read(file io.Reader, layout Layout) (_ Counts, notes []string, _ error) {
	needed := []sheet.Column{column(layout.DeviceColumn), column(layout.BytesColumn)}
	rows, err := sheet.Open(transform.NewReader(file, encoding.BOMOverride(transform.Nop)), needed, "name two of them with --device-column and --bytes-column")
	if err != nil {
		return nil, nil, err
	}
	r := &reader{Layout: layout, rows: rows, sums: map[string]sum{}, proofs: map[Mark]cell{}}
	if err := r.readHeader(); err != nil {
		return nil, nil, err
	}
	for {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return r.finish()
		} else if err != nil {
			return nil, nil, err
		}
		if err := r.readRow(row); err != nil {
			return nil, nil, err
		}
	}
}

// column takes a header whatever its case, spaces and punctuation.
func column(name string) sheet.Column {
	key := func(header string) string { return cmp.Or(sheet.Word(header), sheet.Trim(header)) }
	return sheet.Column{Name: strconv.Quote(name), Is: func(header string) bool { return key(header) == key(name) }}
}

// cell is a count as it was written.
type cell struct {
	line int
	text string
}

// sum is a device's bytes so far, and the line of its first row.
type sum struct {
	readings
	line int
}

// reader sums each device under both decimal marks, since the last row may be the first to show which the file has.
type reader struct {
	Layout
	rows          *sheet.Reader
	device, count int
	// sums are by device. The rows that name none are under "".
	sums map[string]sum
	// proofs has the first count that only that mark fits, and doubt is the first that both fit with different values.
	proofs map[Mark]cell
	doubt  cell
	// totals and blanks are the rows that were left out.
	totals, blanks leftOut
	notes          []string
}

type leftOut struct{ rows, firstLine int }

func (l *leftOut) add(row sheet.Row) { l.rows, l.firstLine = l.rows+1, cmp.Or(l.firstLine, row.Line) }

func (r *reader) note(format string, args ...any) {
	r.notes = append(r.notes, fmt.Sprintf(format, args...))
}

func (r *reader) noteLeftOut(what string, l leftOut) {
	if l.rows == 1 {
		r.note("left out line %d, a row %s", l.firstLine, what)
	} else if l.rows > 1 {
		r.note("left out %d rows %s, the first on line %d", l.rows, what, l.firstLine)
	}
}

func (r *reader) readHeader() error {
	var deviceErr, countErr error
	r.device, deviceErr = r.position(r.DeviceColumn)
	r.count, countErr = r.position(r.BytesColumn)
	if err := cmp.Or(deviceErr, countErr); err != nil {
		return err
	}
	header := r.rows.Header.Cell(r.count)
	if r.device == r.count {
		return r.rows.Header.Fault("--device-column and --bytes-column both name %.100q", header)
	}
	if named := unitIn(header); r.Unit.name == "" && !named.isByte() {
		r.Unit = named
		r.note("the column %.100q is read in units of %s bytes; --unit gives another", header, named.size())
	}
	return nil
}

// position prefers a header that is spelled just as it was named.
func (r *reader) position(name string) (int, error) {
	var exact, alike []int
	for i := range r.rows.Header.Cells {
		if header := r.rows.Header.Cell(i); header == name {
			exact = append(exact, i)
		} else if column(name).Is(header) {
			alike = append(alike, i)
		}
	}
	if exact == nil {
		exact = alike
	}
	if len(exact) != 1 {
		return 0, r.rows.Header.Fault("there are %d columns for %.100q; rename the others", len(exact), name)
	}
	return exact[0], nil
}

var (
	totalLabel = regexp.MustCompile(`(?i)^(?:(?:grand |sub[- ]?)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt|[合总總小][计計])\s*[:：]?$`)
	digits     = regexp.MustCompile(`^\d+$`)
)

func (r *reader) readRow(row sheet.Row) error {
	header := r.rows.Header
	// An export may put an apostrophe before an id, to keep a spreadsheet from taking it for a number, or pad it with NULs.
	device, text := strings.TrimRight(strings.TrimPrefix(row.Cell(r.device), "'"), "\x00"), row.Cell(r.count)
	isLabel := func(cell string) bool { return totalLabel.MatchString(sheet.Trim(cell)) }
	switch {
	case device == header.Cell(r.device) && text == header.Cell(r.count): // Each page may repeat the header.
		return nil
	case isLabel(device) || device == "" && slices.ContainsFunc(row.Cells, isLabel):
		r.totals.add(row)
		return nil
	case strings.Trim(text, "-–—") == "": // Calls, messages and fees have no bytes.
		r.blanks.add(row)
		return nil
	case r.rows.Separator() == ',' && len(row.Cells) > len(header.Cells) && digits.MatchString(text) && digits.MatchString(row.Cell(r.count+1)):
		return row.Fault("the row has more cells than the header, so %.40s,%.40s may be one number; put it in quotes", text, row.Cell(r.count+1))
	}
	if err := checkID(device); err != nil {
		return row.Fault("%s %.100q: %v", header.Cell(r.device), device, err)
	}
	bytes, only, err := r.readCount(text)
	if err != nil {
		return row.Fault("%s %.100q: %v", header.Cell(r.count), text, err)
	}
	if _, proved := r.proofs[only]; only != 0 && !proved {
		r.proofs[only] = cell{row.Line, text}
	}
	if r.doubt.line == 0 && !bytes.point.Equal(bytes.comma) {
		r.doubt = cell{row.Line, text}
	}
	before := r.sums[device]
	r.sums[strings.Clone(device)] = sum{before.plus(bytes), cmp.Or(before.line, row.Line)}
	return nil
}

func checkID(id string) error {
	switch {
	case len(id) > MaxIDLength:
		return fmt.Errorf("it is longer than %d bytes", MaxIDLength)
	case strings.ContainsRune(id, utf8.RuneError):
		return errors.New("it is not Unicode text; save the file as UTF-8")
	case strings.ContainsFunc(id, unicode.IsControl):
		return errors.New("no device has an id with control characters")
	}
	return sheet.CheckDigits(id)
}

// mark decides how a count such as 1,234 is read.
func (r *reader) mark() (Mark, error) {
	if r.doubt.line == 0 {
		return Point, nil
	}
	written := Point
	if strings.Contains(r.doubt.text, ",") {
		written = Comma
	}
	_, isProved := r.proofs[written]
	_, isDisproved := r.proofs[written.other()]
	// Spreadsheets put semicolons between cells just where the comma is the decimal mark.
	usual := map[rune]Mark{',': Point, ';': Comma}[r.rows.Separator()]
	switch isBare := digits.MatchString(r.doubt.text[len(r.doubt.text)-1:]); {
	case isProved && isDisproved:
		return 0, &sheet.Fault{Line: r.doubt.line, Text: fmt.Sprintf("%q is ambiguous, since line %d has %q and line %d has %q; write all numbers alike",
			r.doubt.text, r.proofs[Point].line, r.proofs[Point].text, r.proofs[Comma].line, r.proofs[Comma].text)}
	case isProved:
		return written, nil
	case isDisproved:
		return written.other(), nil
	case isBare && r.Unit.isByte():
		r.note("the %s in %s is read as grouping thousands of bytes; --unit gives another unit", written, r.doubt.text)
		return written.other(), nil
	case written == usual:
		r.note("%s is read with a decimal %s; if that groups thousands, add --decimal %s", r.doubt.text, written, written.other())
		return written, nil
	}
	return 0, &sheet.Fault{Line: r.doubt.line, Text: fmt.Sprintf("%q is ambiguous; add --decimal %s if it has a fraction, or --decimal %s if its %[2]s groups thousands",
		r.doubt.text, written, written.other())}
}

func (r *reader) finish() (Counts, []string, error) {
	mark, err := r.mark()
	if err != nil {
		return nil, nil, err
	}
	unnamed := r.sums[""]
	delete(r.sums, "")
	counts := make(Counts, len(r.sums))
	var first *sheet.Fault
	for device, sum := range r.sums {
		bytes := sum.under(mark).Round(0).BigInt()
		if counts[device] = bytes.Uint64(); !bytes.IsUint64() && (first == nil || sum.line < first.Line) {
			first = &sheet.Fault{Line: sum.line, Text: fmt.Sprintf("the rows of %.100q add up to %s bytes, which no device can have used", device, bytes)}
		}
	}
	if first != nil {
		return nil, nil, first
	}
	// A total need have no label. It may be off by the rounding of the rows above it.
	if bytes, onePercent := unnamed.under(mark), decimal.NewFromInt(1); !bytes.IsZero() {
		if differ(bytes, decimal.NewFromUint64(counts.total()), onePercent) {
			return nil, nil, &sheet.Fault{Line: unnamed.line, Text: "the row has a count but no device; give it one, or remove it"}
		}
		r.totals.add(sheet.Row{Line: unnamed.line})
	}
	r.noteLeftOut("with a total", r.totals)
	r.noteLeftOut("with no count", r.blanks)
	return counts, r.notes, nil
}
