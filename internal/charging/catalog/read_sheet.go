package catalog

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

	"github.com/agnivade/levenshtein"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// The spreadsheet's columns.
const (
	deviceColumn = iota
	customerColumn
	tariffColumn
	fromColumn
	untilColumn
	columnCount
)

var columnNames = [columnCount]string{"device", "customer", "tariff", "from", "until"}

// lookalikes are headers that are likely meant as a column. To ignore one would misbill without a word.
var lookalikes = map[string]int{
	"plan": tariffColumn, "tariffname": tariffColumn, "tariffid": tariffColumn,
	"start": fromColumn, "since": fromColumn, "startdate": fromColumn, "fromdate": fromColumn, "validfrom": fromColumn,
	"to": untilColumn, "end": untilColumn, "enddate": untilColumn, "untildate": untilColumn, "validuntil": untilColumn, "validto": untilColumn,
}

// headerReach is how far into the file the header is sought, past titles and empty rows.
const headerReach = 64 << 10

// headerWord leaves only the letters and digits of a header, in lower case.
func headerWord(cell string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, cell)
}

// columnOf returns the column that a header names, or -1.
func columnOf(cell string) int {
	switch word := headerWord(cell); word {
	case "deviceid":
		return deviceColumn
	case "customerid":
		return customerColumn
	default:
		return slices.Index(columnNames[:], word)
	}
}

func newRecords(text io.Reader, separator rune) *csv.Reader {
	records := csv.NewReader(transform.NewReader(text, &formulaCells{}))
	records.Comma, records.FieldsPerRecord, records.ReuseRecord = separator, -1, true
	// With tabs between cells, trimming would swallow an empty cell.
	records.TrimLeadingSpace = separator != '\t'
	return records
}

// withLineFeeds mends a file whose lines end in a carriage return alone, as a Mac's spreadsheet may save it.
func withLineFeeds(text *bufio.Reader) io.Reader {
	if start, _ := text.Peek(headerReach); bytes.ContainsRune(start, '\n') {
		return text
	}
	return transform.NewReader(text, runes.Map(func(r rune) rune {
		if r == '\r' {
			return '\n'
		}
		return r
	}))
}

// sheet reads the rows under a header.
type sheet struct {
	*draft
	// positions gives each column's place in a row, or -1.
	positions [columnCount]int
	width     int
	// instants remembers dates, of which a sheet has few, and each is slow to place in a zone.
	instants map[string]int64
	// customerIDs gives a customer's id by its name.
	customerIDs map[string]string
	longIDs     longIDs
}

// readSheet returns only failures to read. What it finds wrong in the text are faults.
func (d *draft) readSheet(file io.Reader) error {
	text := bufio.NewReaderSize(withLineFeeds(bufio.NewReaderSize(file, headerReach)), headerReach)
	start, err := text.Peek(headerReach)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	header, found := d.findHeader(start)
	if !found {
		return nil
	}
	linesAbove, faultsBefore, countBefore := header.line-1, d.faults.Count, d.count
	_, _ = text.Discard(header.offset) // That much was peeked at.
	s := &sheet{draft: d, instants: map[string]int64{}, customerIDs: map[string]string{}}
	for _, customer := range d.head.Customers {
		s.customerIDs[customer.Name] = customer.ID
	}
	for records := newRecords(text, header.separator); ; {
		cells, err := records.Read()
		if malformed, ok := errors.AsType[*csv.ParseError](err); ok {
			d.fault(sheetLine(linesAbove+malformed.StartLine), "%v", malformed.Err)
			continue
		} else if errors.Is(err, io.EOF) {
			if d.count == countBefore && d.faults.Count == faultsBefore {
				d.warn(sheetLine(header.line), "the sheet has no rows under its header, so it gives no device an owner")
			}
			s.checkLongIDs()
			return nil
		} else if err != nil {
			return err
		}
		line, _ := records.FieldPos(0)
		at := sheetLine(linesAbove + line)
		switch {
		case s.width == 0:
			s.readHeader(at, cells)
		case !slices.ContainsFunc(cells, filled):
		case !d.admit(at):
			return nil
		default:
			s.readRow(at, cells)
		}
	}
}

func (s *sheet) readHeader(at place, cells []string) {
	s.width = len(cells)
	for column := range s.positions {
		s.positions[column] = slices.IndexFunc(cells, func(cell string) bool { return columnOf(cell) == column })
	}
	for i, cell := range cells {
		switch column, meant := columnOf(cell), likelyColumn(cell); {
		case column >= 0 && s.positions[column] != i:
			s.fault(at, "there are two columns for %s", columnNames[column])
		case column >= 0 || !filled(cell):
		case meant >= 0 && s.positions[meant] < 0:
			s.fault(at, "unknown column %.100q; did you mean %q?", cell, columnNames[meant])
		default:
			s.warn(at, "the column %.100q is ignored", cell)
		}
	}
}

// likelyColumn returns the column that an unknown header may be a slip for, or -1.
func likelyColumn(cell string) int {
	word := clip(headerWord(cell))
	if column, known := lookalikes[word]; known {
		return column
	}
	if word == "form" {
		return fromColumn
	}
	return slices.IndexFunc(columnNames[:], func(name string) bool { return levenshtein.ComputeDistance(word, name) <= len(name)/3 })
}

// trim drops the spaces around a cell, also those that do not show.
func trim(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return unicode.IsSpace(r) || r == '\u200b' || r == '\ufeff' })
}

func filled(cell string) bool { return trim(cell) != "" }

func (s *sheet) cell(cells []string, column int) string {
	i := s.positions[column]
	if i < 0 || i >= len(cells) {
		return ""
	}
	text := trim(cells[i])
	// A formula such as ="007" may itself be in quotes, where formulaCells leaves it.
	if inner, isFormula := strings.CutPrefix(text, `="`); isFormula && strings.HasSuffix(inner, `"`) {
		return inner[:len(inner)-1]
	}
	return text
}

// parseCell parses one cell of a row. It returns unset for one that is empty or at fault.
func parseCell[T any](s *sheet, at place, cells []string, column int, unset T, parse func(string) (T, error)) T {
	text := s.cell(cells, column)
	if text == "" {
		if column == deviceColumn || column == customerColumn {
			s.fault(at, "the row has no %s", columnNames[column])
		}
		return unset
	}
	value, err := parse(text)
	if err != nil {
		s.fault(at, "%s %.100q: %v", columnNames[column], text, err)
		return unset
	}
	return value
}

func (s *sheet) readRow(at place, cells []string) {
	if len(cells) > s.width && slices.ContainsFunc(cells[s.width:], filled) {
		s.fault(at, "the row has %d cells, and the header %d; put a cell that holds the separator in quotes", len(cells), s.width)
		return
	}
	before := s.faults.Count
	device := parseCell(s, at, cells, deviceColumn, "", parseSheetID)
	g := grant{
		from:  parseCell(s, at, cells, fromColumn, Always, s.parseInstant),
		until: parseCell(s, at, cells, untilColumn, Forever, s.parseInstant),
	}
	placed := s.faults.Count == before
	g.customer = parseCell(s, at, cells, customerColumn, 0, s.parseCustomerID)
	g.tariff = parseCell(s, at, cells, tariffColumn, s.head.Default, s.parseTariffName)
	if placed && s.checkDates(at, g) {
		s.checkCell(at, device)
		s.addExact(at, device, g)
	}
}

var scientific = regexp.MustCompile(`^\d([.,]\d+[Ee]\+?|[Ee]\+)\d+$`)

func parseSheetID(text string) (string, error) {
	if strings.ContainsAny(text, "+.,") && scientific.MatchString(text) {
		return "", errors.New("a spreadsheet has taken this id for a number and lost its digits; format the column as text, and enter the ids again")
	}
	return parseName(text)
}

func (s *sheet) parseCustomerID(id string) (uint32, error) {
	if _, known := s.customers[id]; !known {
		if _, err := parseSheetID(id); err != nil {
			return 0, err
		}
		if meant, named := s.customerIDs[id]; named {
			return 0, fmt.Errorf("that is a customer's name; write its id, %q", meant)
		}
	}
	return s.find(s.customers, "customer", id)
}

func (s *sheet) parseInstant(text string) (int64, error) {
	const maxRemembered = 10_000
	if instant, known := s.instants[text]; known {
		return instant, nil
	}
	instant, err := s.draft.parseInstant(text)
	if err == nil && len(s.instants) < maxRemembered {
		s.instants[text] = instant
	}
	return instant, err
}
