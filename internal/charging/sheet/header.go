package sheet

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// headerReach is how far into the file the header is sought, past titles and empty rows.
const headerReach = 64 << 10

// Column is one that a header must have.
type Column struct {
	// Name is what a fault calls it.
	Name string
	Is   func(header string) bool
}

// Word leaves only the letters and digits of a header, in lower case.
func Word(header string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, header)
}

// headerCandidate is a row at the start of a sheet, split at one of the separators.
type headerCandidate struct {
	// offset is where the row begins, and line is its number.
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
			row := line
			if bytes.Count(line, []byte(`"`))%2 == 1 { // A cell may be wrapped onto further lines.
				row = start[c.offset:]
			}
			for _, c.separator = range ",;\t|" {
				cells, _ := newRecords(bytes.NewReader(row), c.separator).Read() // A row that cannot be read is no header.
				if c.cells = slices.DeleteFunc(cells, func(cell string) bool { return !filled(cell) }); !yield(c) {
					return
				}
			}
			c.offset += len(line)
		}
	}
}

// findHeader returns the first row that names all the needed columns. If there is none, it finds fault with the likeliest.
func findHeader(start []byte, needed []Column, remedy string) (headerCandidate, error) {
	likeliest, best := headerCandidate{line: 1}, 0
	for c := range headerCandidates(start) {
		named := 0
		for _, column := range needed {
			if slices.ContainsFunc(c.cells, column.Is) {
				named++
			}
		}
		if named == len(needed) {
			return c, nil
		}
		// A title has one cell. A row that names a needed column beats any that does not.
		if likelihood := 2*named + min(len(c.cells), 2); likelihood > best {
			likeliest, best = c, likelihood
		}
	}
	const shown = 40
	var names, found []string
	for _, column := range needed {
		names = append(names, column.Name)
	}
	headers := "the headers " + strings.Join(names, " and ")
	switch {
	case !filled(string(start)):
		return likeliest, &Fault{1, "the sheet is empty; it needs " + headers}
	case best == 0 || bytes.IndexByte(start, 0) >= 0:
		return likeliest, &Fault{1, "no row has " + headers + "; save the sheet as CSV in UTF-8, with commas or semicolons"}
	case !utf8.ValidString(strings.Join(likeliest.cells, " ")):
		remedy += ", and save the sheet in UTF-8"
	}
	for _, cell := range likeliest.cells[:min(shown, len(likeliest.cells))] {
		found = append(found, fmt.Sprintf("%.40q", Trim(cell)))
	}
	return likeliest, &Fault{likeliest.line, fmt.Sprintf("no row has %s; this one has %s; %s", headers, strings.Join(found, ", "), remedy)}
}
