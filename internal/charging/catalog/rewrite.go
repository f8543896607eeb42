package catalog

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/meterd/meterd/internal/charging/sheet"
)

// RewriteTOML copies the TOML file of an earlier catalog, with the edits that have made c of that one. Only the keys
// that they change are written anew. It lists all assignments of the devices that they move, which [RewriteSheet] leaves out.
func (c *Catalog) RewriteTOML(out io.Writer, toml io.Reader, edits []*Edit) error {
	s, err := newSplicer(toml)
	if err != nil {
		return err
	}
	noRows := func(string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader("device,customer")), nil }
	typed, _, err := Read(Files{TOML: bytes.NewReader(s.text), OpenSheet: noRows})
	if err != nil {
		return err
	}
	o := typed.overlaid(edits)
	for device := range o.tenures {
		o.tenures[device] = c.tenures(device)
	}
	r := rewriter{splicer: s, before: typed.tables(), after: o.catalog().tables()}
	if customers := readDocument(s.text, &remarks{}).child("customer"); customers != nil {
		for _, t := range customers.children {
			r.order = append(r.order, t.child("id").text)
		}
	}
	for _, e := range edits {
		if e.Details != nil && e.Details.IsNew {
			r.order = append(r.order, e.Customer)
		}
	}
	if err := r.rewrite(); err != nil {
		return err
	}
	return s.writeTo(out)
}

// rewriter goes through a file's expressions, and replaces those that differ between two sets of tables.
type rewriter struct {
	*splicer
	before, after tables
	// order has the ids of the customers that are yet to come, as the file has them and then the new ones. It decides among patterns.
	order []string
	// isInline says that the customers are one list in brackets, which is replaced whole by tables at the end.
	isInline bool
	// header is the key of the table that is being read.
	header []string
	// changed are the keys that differ for the customer that is being read, and unwritten their new pairs that have no place yet.
	changed   []string
	unwritten []pair
}

func (r *rewriter) rewrite() error {
	var parser unstable.Parser
	parser.Reset(r.text)
	lastEnd := 0
	for parser.NextExpression() {
		e := r.locate(parser.Expression())
		if e.isHeader {
			r.insertUnwritten(lastEnd)
			r.openTable(e.key)
		}
		r.rewriteExpression(e)
		lastEnd = e.lineEnd
	}
	r.insertUnwritten(lastEnd)
	for _, id := range r.order {
		r.append(listedTable("customer", r.after.customers[id]))
	}
	if r.before.unassigned != r.after.unassigned {
		r.append(r.after.unassigned)
	}
	return parser.Error()
}

func (r *rewriter) openTable(key []string) {
	r.header = key
	if len(key) == 1 && key[0] == "customer" && !r.isInline {
		id := r.order[0]
		r.order, r.changed = r.order[1:], changedKeys(r.before.customers[id], r.after.customers[id])
		r.unwritten = slices.DeleteFunc(r.after.customers[id], func(p pair) bool { return p.value == "" || !slices.Contains(r.changed, p.key) })
	}
}

func (r *rewriter) rewriteExpression(e expression) {
	key := r.header
	if !e.isHeader {
		key = slices.Concat(r.header, e.key)
	}
	r.isInline = r.isInline || r.header == nil && key[0] == "customer"
	switch {
	case key[0] == "unassigned" && r.before.unassigned != r.after.unassigned, key[0] == "customer" && r.isInline:
		r.replace(e.lineStart, e.lineEnd, "")
	case key[0] == "customer" && len(key) > 1 && slices.Contains(r.changed, key[1]):
		if i := slices.IndexFunc(r.unwritten, func(p pair) bool { return p.key == key[1] }); i >= 0 {
			r.replace(e.start, e.end, r.unwritten[i].String())
			r.unwritten = slices.Delete(r.unwritten, i, i+1)
		} else {
			r.replace(e.lineStart, e.lineEnd, "")
		}
	}
}

// insertUnwritten ends a customer's own keys with those that it lacked.
func (r *rewriter) insertUnwritten(at int) {
	for _, p := range r.unwritten {
		r.replace(at, at, p.String()+"\n")
	}
	r.unwritten = nil
}

// RewriteSheet copies the spreadsheet of an earlier catalog without the rows of the devices that edits have moved. The copy is UTF-8.
func RewriteSheet(out io.Writer, toml io.Reader, open func() io.Reader, edits []*Edit) error {
	d, err := readDraft(Files{TOML: toml, OpenSheet: func(string) (io.ReadCloser, error) { return io.NopCloser(open()), nil }})
	if err != nil {
		return err
	}
	rows := slices.DeleteFunc(d.rows, func(row rowDraft) bool { return row.at > 0 })
	moved, isDropped := MovedDevices(edits), false
	lines := sheet.Lines(decoded(open(), MaxSheetBytes))
	for number := 1; ; number++ {
		// A row may have several lines, so it lasts until the next one begins.
		if len(rows) > 0 && rows[0].at == sheetLine(number) {
			_, isDropped = moved[string(d.ids.at(rows[0].id))]
			rows = rows[1:]
		}
		line, readErr := lines.ReadString('\n')
		if !isDropped {
			if _, err := io.WriteString(out, line); err != nil {
				return err
			}
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		} else if readErr != nil {
			return readErr
		}
	}
}
