package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/books"
)

// maxRemarks bounds the faults, and the warnings, that are kept of one catalog.
const maxRemarks = 10_000

// Remark is a fault or a warning at one line of a file.
type Remark struct {
	File string
	Line int
	Text string
}

func (r Remark) String() string { return fmt.Sprintf("%s:%d: %s", r.File, r.Line, r.Text) }

// Faults is why a catalog is refused. It is a [books.ErrInvalid].
type Faults struct {
	// List is by file and line. It stops at 10,000, and Count does not.
	List  []Remark
	Count int
}

// Error gives the first few faults, so that it fits in a gRPC status.
func (f *Faults) Error() string {
	const shown = 10
	var texts []string
	for _, fault := range f.List[:min(shown, len(f.List))] {
		texts = append(texts, fault.String())
	}
	if f.Count > shown {
		texts = append(texts, fmt.Sprintf("and %d more", f.Count-shown))
	}
	return "the catalog is refused: " + strings.Join(texts, "; ")
}

func (*Faults) Unwrap() error { return books.ErrInvalid }

// place is a line of the TOML file or of the spreadsheet.
// Those of the spreadsheet are negative, which keeps a million of them small.
type place int32

func tomlLine[N int | int32](line N) place { return place(line) }
func sheetLine(line int) place             { return place(-line) }

// remarks gathers what is wrong with a catalog's files.
type remarks struct {
	tomlName, sheetName string
	faults              Faults
	warnings            []Remark
}

func (r *remarks) remark(at place, text string) Remark {
	if at < 0 {
		return Remark{r.sheetName, int(-at), text}
	}
	return Remark{r.tomlName, int(at), text}
}

// name returns a place as a message about another one cites it.
func (r *remarks) name(at place) string {
	cited := r.remark(at, "")
	return fmt.Sprintf("%s:%d", cited.File, cited.Line)
}

func (r *remarks) fault(at place, format string, args ...any) {
	r.faults.Count++
	if len(r.faults.List) < maxRemarks {
		r.faults.List = append(r.faults.List, r.remark(at, fmt.Sprintf(format, args...)))
	}
}

func (r *remarks) warn(at place, format string, args ...any) {
	if len(r.warnings) < maxRemarks {
		r.warnings = append(r.warnings, r.remark(at, fmt.Sprintf(format, args...)))
	}
}

// err returns the faults, if there are any.
func (r *remarks) err() error {
	if r.faults.Count == 0 {
		return nil
	}
	rank := map[string]int{r.sheetName: 1, r.tomlName: 0}
	slices.SortStableFunc(r.faults.List, func(a, b Remark) int { return cmp.Or(rank[a.File]-rank[b.File], a.Line-b.Line) })
	return &r.faults
}
