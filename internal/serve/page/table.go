package page

import (
	"slices"
	"strconv"

	"github.com/meterd/meterd/internal/report"
)

const (
	pageRows = 100
	// briefRows are in a table that links to its full form.
	briefRows = 6
)

// The styles of a column.
const (
	plain   = ""
	numeric = "n"
	timed   = "time"
	// wide columns go on a phone. Amounts and states never do.
	wide        = "wide"
	wideNumeric = "n wide"
	wideTimed   = "time wide"
)

// cell is one value, as the page shows it and as CSV has it.
type cell struct {
	Text, Link string
	// Note stands under the text, in small print.
	Note  string
	Flags []string
	// Alarm is a word or two on what is wrong.
	Alarm  string
	Gauges []gauge
	Prices purse
	// Code is shown under the rest, as it is.
	Code string
	// exact is the value in CSV. isText marks one that may come from anyone.
	exact  string
	isText bool
}

func text(s string) cell { return cell{Text: s, exact: s, isText: true} }

func count[N int | int64 | uint64](n N) cell {
	return cell{Text: commas(n), exact: strconv.FormatInt(int64(n), 10)}
}

func traffic(bytes int64) cell { return cell{Text: size(bytes), exact: strconv.FormatInt(bytes, 10)} }

func price(m money) cell { return cell{Prices: purse{m}, exact: m.exact()} }

func (c cell) to(link string) cell {
	c.Link = link
	return c
}

func (c cell) noting(note string) cell {
	c.Note = note
	return c
}

func (c cell) flagged(flags ...string) cell {
	c.Flags = flags
	return c
}

func (c cell) showsAnything() bool {
	return c.Text+c.Note+c.Alarm+c.Code != "" || len(c.Flags)+len(c.Gauges)+len(c.Prices) > 0
}

// column is left out of the page if it has no title or nothing to show, and out of CSV if it has no name.
// A table that downloads as a command's rows needs no names.
type column[T any] struct {
	title, name, style string
	cell               func(T) cell
}

// table is one page of rows. Its CSV has them all.
type table struct {
	Name     string
	Headings []heading
	Rows     [][]cell
	// Total adds up every row, also those on other pages.
	Total purse
	// First and Last number the page's rows, from 1.
	First, Last, Count int
	Previous, Next     string
	// Download is the CSV's address. A brief table has More in its place.
	Download, More string
	// sheet makes the download. when is the time that it covers, if that is not the page's.
	sheet func() (report.Sheet, error)
	when  string
}

type heading struct{ Title, Style string }

// newTable makes cells only for the rows that are shown, since there may be a million.
// The parameter of the table's name holds the number of its page.
func newTable[T any](v *visit, name string, items []T, columns []column[T]) *table {
	asked, _ := strconv.Atoi(v.param(name)) // Anything but a number gives the first page.
	pages := max((len(items)+pageRows-1)/pageRows, 1)
	page := min(max(asked, 1), pages)
	t := &table{Name: name, First: (page-1)*pageRows + 1, Last: min(page*pageRows, len(items)), Count: len(items), Download: v.With("csv", name)}
	if page > 1 {
		t.Previous = v.With(name, strconv.Itoa(page-1)) + "#" + name
	}
	if page < pages {
		t.Next = v.With(name, strconv.Itoa(page+1)) + "#" + name
	}
	t.Rows = make([][]cell, t.Last-t.First+1)
	for _, c := range columns {
		if c.title == "" {
			continue
		}
		cells := convert(items[t.First-1:t.Last], c.cell)
		if !slices.ContainsFunc(cells, cell.showsAnything) {
			continue
		}
		t.Headings = append(t.Headings, heading{c.title, c.style})
		for i := range t.Rows {
			t.Rows[i] = append(t.Rows[i], cells[i])
		}
	}
	t.sheet = func() (report.Sheet, error) { return namedColumns(items, columns), nil }
	v.tables[name] = t
	return t
}

// brief keeps the first rows, and links to the page that has the rest.
func (t *table) brief(more string) *table {
	t.Rows = t.Rows[:min(len(t.Rows), briefRows)]
	t.More, t.Download, t.Previous, t.Next, t.Total = more, "", "", "", nil
	return t
}

func (t *table) totalling(total purse) *table {
	t.Total = total
	return t
}
