package catalog

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// headerCandidate is a line at the start of a sheet, split at one of the separators.
type headerCandidate struct {
	// offset is where the line begins, and line is its number.
	offset, line int
	separator    rune
	// cells are those that are filled.
	cells []string
}

func headerCandidates(start []byte) iter.Seq[headerCandidate] {
	return func(yield func(headerCandidate) bool) {
		var c headerCandidate
		for line := range bytes.Lines(start) {
			c.line++
			for _, c.separator = range ",;\t|" {
				cells, _ := newRecords(bytes.NewReader(line), c.separator).Read() // A line that cannot be read is no header.
				if c.cells = slices.DeleteFunc(cells, func(cell string) bool { return !filled(cell) }); !yield(c) {
					return
				}
			}
			c.offset += len(line)
		}
	}
}

// neededColumns counts which of device and customer the line names.
func (c *headerCandidate) neededColumns() (count int) {
	for _, column := range []int{deviceColumn, customerColumn} {
		if slices.ContainsFunc(c.cells, func(cell string) bool { return columnOf(cell) == column }) {
			count++
		}
	}
	return count
}

// findHeader returns the first line that names both needed columns. If there is none, it finds fault with the likeliest.
func (d *draft) findHeader(start []byte) (_ headerCandidate, found bool) {
	likeliest, best := headerCandidate{line: 1}, 0
	for c := range headerCandidates(start) {
		needed := c.neededColumns()
		if needed == 2 {
			return c, true
		}
		// A title has one cell. A line that names a needed column beats any that does not.
		if likelihood := 2*needed + min(len(c.cells), 2); likelihood > best {
			likeliest, best = c, likelihood
		}
	}
	const missing, shown = "no row has the headers device and customer", 20
	switch {
	case trim(string(start)) == "":
		d.fault(sheetLine(1), "the sheet is empty; it needs the headers device and customer")
	case best == 0 || bytes.IndexByte(start, 0) >= 0:
		d.fault(sheetLine(1), "%s; save the sheet as CSV in UTF-8, with commas or semicolons", missing)
	default:
		var headers []string
		for _, cell := range likeliest.cells[:min(shown, len(likeliest.cells))] {
			headers = append(headers, fmt.Sprintf("%.40q", trim(cell)))
		}
		d.fault(sheetLine(likeliest.line), "%s; this one has %s; rename the columns that hold their ids", missing, strings.Join(headers, ", "))
	}
	return likeliest, false
}
