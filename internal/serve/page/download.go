package page

import (
	"cmp"
	"mime"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/report"
)

// downloadAs gives the table's download the columns of the command that prints the same.
func (t *table) downloadAs(sheet func() report.Sheet) *table {
	t.sheet = func() (report.Sheet, error) { return sheet(), nil }
	return t
}

// namedColumns is the download of a table that no command prints.
func namedColumns[T any](items []T, columns []column[T]) report.Sheet {
	columns = filter(columns, func(c column[T]) bool { return c.name != "" })
	shape := convert(columns, func(c column[T]) report.Field { return report.Text(c.name, "") })
	return report.SheetOf(shape, items, func(item T) report.Row {
		return convert(columns, func(c column[T]) report.Field { return c.cell(item).field(c.name) })
	})
}

func (c cell) field(name string) report.Field {
	if c.isText {
		return report.Text(name, c.exact)
	}
	return report.Amount(name, c.exact)
}

// subject is whose figures a page has, and of what time. Without them, it has the server's own, of today.
type subject struct{ whose, when string }

// unfitForFiles matches what some system does not take in a file's name.
var unfitForFiles = regexp.MustCompile(`[^\pL\pM\pN._-]+`)

// fileName is such as acme-devices-2026-03.csv.
func (v *visit) fileName(t *table) string {
	const maxWhose = 50 // in characters, of which a name holds 255 bytes
	whose := []rune(cmp.Or(v.subject.whose, v.Name))
	when := cmp.Or(t.when, v.subject.when, v.now.In(v.Zone).Format(time.DateOnly))
	name := strings.Join([]string{string(whose[:min(len(whose), maxWhose)]), t.Name, when}, "-")
	return strings.TrimLeft(unfitForFiles.ReplaceAllString(name, "_"), ".-") + ".csv"
}

func (v *visit) download(w http.ResponseWriter) {
	t := v.tables[v.param("csv")]
	if t == nil {
		v.fail(w, http.StatusNotFound, "this page has no such table")
		return
	}
	sheet, err := t.sheet()
	if err != nil {
		v.fail(w, http.StatusServiceUnavailable, causeOf(err))
		return
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": v.fileName(t)}))
	w.Header().Set("Cache-Control", "no-store")
	_ = sheet.Write(w, report.Excel) // A failure means that the reader has left.
}
