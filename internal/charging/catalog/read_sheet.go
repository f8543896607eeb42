package catalog

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/agnivade/levenshtein"

	"github.com/meterd/meterd/internal/charging/sheet"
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

// columnOf returns the column that a header names, or -1.
func columnOf(cell string) int {
	switch word := sheet.Word(cell); word {
	case "deviceid":
		return deviceColumn
	case "customerid":
		return customerColumn
	default:
		return slices.Index(columnNames[:], word)
	}
}

func needed(column int) sheet.Column {
	return sheet.Column{Name: columnNames[column], Is: func(header string) bool { return columnOf(header) == column }}
}

// sheetReader reads the rows under a header.
type sheetReader struct {
	*draft
	// positions gives each column's place in a row, or -1.
	positions [columnCount]int
	// instants remembers dates, of which a sheet has few, and each is slow to place in a zone.
	instants map[string]int64
	// customerIDs gives a customer's id by its name.
	customerIDs map[string]string
	longIDs     longIDs
}

// readSheet returns only failures to read. What it finds wrong in the text are faults.
func (d *draft) readSheet(file io.Reader) error {
	rows, err := sheet.Open(file, []sheet.Column{needed(deviceColumn), needed(customerColumn)}, "rename the columns that hold their ids")
	if err != nil {
		return d.keepFault(err)
	}
	faultsBefore, countBefore := d.faults.Count, d.count
	s := &sheetReader{draft: d, instants: map[string]int64{}, customerIDs: map[string]string{}}
	for _, customer := range d.head.Customers {
		s.customerIDs[customer.Name] = customer.ID
	}
	s.readHeader(sheetLine(rows.Header.Line), rows.Header.Cells)
	for {
		switch row, err := rows.Next(); {
		case errors.Is(err, io.EOF):
			if d.count == countBefore && d.faults.Count == faultsBefore {
				d.warn(sheetLine(rows.Header.Line), "the sheet has no rows under its header, so it gives no device an owner")
			}
			s.checkLongIDs()
			return nil
		case err != nil:
			if err := d.keepFault(err); err != nil {
				return err
			}
		case !d.admit(sheetLine(row.Line)):
			return nil
		default:
			s.readRow(row)
		}
	}
}

// keepFault makes a sheet's fault the draft's, and returns any other error.
func (d *draft) keepFault(err error) error {
	if fault, ok := errors.AsType[*sheet.Fault](err); ok {
		d.fault(sheetLine(fault.Line), "%s", fault.Text)
		return nil
	}
	return err
}

func (s *sheetReader) readHeader(at place, cells []string) {
	for column := range s.positions {
		s.positions[column] = slices.IndexFunc(cells, func(cell string) bool { return columnOf(cell) == column })
	}
	for i, cell := range cells {
		switch column, meant := columnOf(cell), likelyColumn(cell); {
		case column >= 0 && s.positions[column] != i:
			s.fault(at, "there are two columns for %s", columnNames[column])
		case column >= 0 || sheet.Trim(cell) == "":
		case meant >= 0 && s.positions[meant] < 0:
			s.fault(at, "unknown column %.100q; did you mean %q?", cell, columnNames[meant])
		default:
			s.warn(at, "the column %.100q is ignored", cell)
		}
	}
}

// likelyColumn returns the column that an unknown header may be a slip for, or -1.
func likelyColumn(cell string) int {
	word := clip(sheet.Word(cell))
	if column, known := lookalikes[word]; known {
		return column
	}
	if word == "form" {
		return fromColumn
	}
	return slices.IndexFunc(columnNames[:], func(name string) bool { return levenshtein.ComputeDistance(word, name) <= len(name)/3 })
}

// parseCell parses one cell of a row. It returns unset for one that is empty or at fault.
func parseCell[T any](s *sheetReader, row sheet.Row, column int, unset T, parse func(string) (T, error)) T {
	at, text := sheetLine(row.Line), row.Cell(s.positions[column])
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

func (s *sheetReader) readRow(row sheet.Row) {
	at, before := sheetLine(row.Line), s.faults.Count
	device := parseCell(s, row, deviceColumn, "", parseSheetID)
	g := grant{
		from:  parseCell(s, row, fromColumn, Always, s.parseInstant),
		until: parseCell(s, row, untilColumn, Forever, s.parseInstant),
	}
	placed := s.faults.Count == before
	g.customer = parseCell(s, row, customerColumn, 0, s.parseCustomerID)
	g.tariff = parseCell(s, row, tariffColumn, s.head.Default, s.parseTariffName)
	if placed && s.checkDates(at, g) {
		s.checkCell(at, device)
		s.addExact(at, device, g)
	}
}

func parseSheetID(text string) (string, error) {
	if err := sheet.CheckDigits(text); err != nil {
		return "", err
	}
	return parseName(text)
}

func (s *sheetReader) parseCustomerID(id string) (uint32, error) {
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

func (s *sheetReader) parseInstant(text string) (int64, error) {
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
