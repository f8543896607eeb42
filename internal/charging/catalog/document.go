package catalog

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/meterd/meterd/internal/parse"
)

// node is a TOML value with its line. The library's own decoder keeps no lines, and stops at the first fault.
type node struct {
	// key is empty for an element of a list.
	key string
	// text is a single value as it was typed, so that no price goes through a float.
	text     string
	children []*node
	line     int32
	shape    shape
}

type shape uint8

const (
	single shape = iota
	list
	table
)

func (n *node) place() place { return tomlLine(n.line) }

func (n *node) child(key string) *node {
	for _, child := range n.children {
		if child.key == key {
			return child
		}
	}
	return nil
}

func (n *node) adopt(child *node) *node {
	n.children = append(n.children, child)
	return child
}

// maxKeys bounds one table, whose keys are searched one by one. No table of a catalog comes near it.
const maxKeys = 100

// document builds the tree of one TOML file.
type document struct {
	*remarks
	parser unstable.Parser
	// line is the line of the byte at offset.
	offset int
	line   int32
}

// readDocument returns nil after a fault in the syntax, past which nothing can be read.
func readDocument(text []byte, r *remarks) *node {
	d := &document{remarks: r, line: 1}
	d.parser.Reset(text)
	root := &node{shape: table, line: 1}
	for current := root; d.parser.NextExpression(); {
		if expression := d.parser.Expression(); expression.Kind == unstable.KeyValue {
			d.set(current, expression)
		} else {
			current = d.openTable(root, expression)
		}
	}
	if syntax, failed := errors.AsType[*unstable.ParserError](d.parser.Error()); failed {
		at := d.parser.Shape(d.parser.Range(syntax.Highlight)).Start
		cause := parse.SyntaxCause(string(text[at.Offset:]), syntax.Message)
		r.fault(tomlLine(at.Line), "this is not TOML, at column %d: %s", at.Column, cause)
		return nil
	}
	return root
}

// lineOf takes nodes in the file's order. One with no position, such as an array, gets the line of the one before.
func (d *document) lineOf(n *unstable.Node) int32 {
	if offset := int(n.Raw.Offset); offset > d.offset {
		d.line += int32(bytes.Count(d.parser.Data()[d.offset:offset], []byte{'\n'}))
		d.offset = offset
	}
	return d.line
}

// descend follows all but the last part of a dotted key, and returns that part as a new node.
func (d *document) descend(from *node, expression *unstable.Node) (parent, last *node) {
	parent = from
	for parts := expression.Key(); parts.Next(); {
		last = &node{key: string(parts.Node().Data), line: d.lineOf(parts.Node()), shape: table}
		if parts.IsLast() {
			break
		}
		switch inner := parent.child(last.key); {
		case inner != nil && inner.shape == table:
			parent = inner
		case inner != nil && inner.shape == list && len(inner.children) > 0:
			parent = inner.children[len(inner.children)-1]
		default:
			parent = d.add(parent, last)
		}
	}
	return parent, last
}

func (d *document) add(parent, child *node) *node {
	switch earlier := parent.child(child.key); {
	case earlier != nil:
		d.fault(child.place(), "%.100q is set twice; the first is on line %d", child.key, earlier.line)
	case len(parent.children) >= maxKeys:
		d.fault(child.place(), "unknown key %.100q", child.key)
	default:
		parent.adopt(child)
	}
	return child
}

// openTable returns the table that a [header] or a [[header]] begins.
func (d *document) openTable(root *node, header *unstable.Node) *node {
	parent, last := d.descend(root, header)
	if header.Kind == unstable.Table {
		return d.add(parent, last)
	}
	tables := parent.child(last.key)
	if tables == nil || tables.shape != list {
		last.shape = list
		tables = d.add(parent, last)
	}
	return tables.adopt(&node{shape: table, line: last.line})
}

func (d *document) set(in *node, keyValue *unstable.Node) {
	parent, last := d.descend(in, keyValue)
	d.fill(d.add(parent, last), keyValue.Value())
}

func (d *document) fill(n *node, value *unstable.Node) {
	switch value.Kind {
	case unstable.Array:
		n.shape = list
		for elements := value.Children(); elements.Next(); {
			d.fill(n.adopt(&node{line: d.lineOf(elements.Node())}), elements.Node())
		}
	case unstable.InlineTable:
		n.shape = table
		for pairs := value.Children(); pairs.Next(); {
			d.set(n, pairs.Node())
		}
	case unstable.Integer, unstable.Float:
		n.shape, n.text = single, plainNumber(string(value.Data))
	default:
		n.shape, n.text = single, strings.TrimSpace(string(value.Data))
	}
}

// plainNumber writes a TOML number such as 1_000, +5, 0xff or 1e8 in plain digits.
func plainNumber(typed string) string {
	typed = strings.TrimPrefix(strings.ReplaceAll(typed, "_", ""), "+")
	if !strings.ContainsAny(typed, "xobeE") {
		return typed
	}
	if whole, err := strconv.ParseInt(typed, 0, 64); err == nil {
		return strconv.FormatInt(whole, 10)
	}
	if number, err := parse.Price(typed); err == nil {
		return number.String()
	}
	return typed
}

// onlyKeys finds fault with any other key of a table.
func (r *remarks) onlyKeys(t *node, known ...string) {
	for _, child := range t.children {
		if !slices.Contains(known, child.key) {
			nearest := parse.Suggest(clip(child.key), known, "the keys are "+strings.Join(known, ", "))
			r.fault(child.place(), "unknown key %.100q; %s", child.key, cmp.Or(misplacedKeys[child.key], nearest))
		}
	}
}

// clip bounds the text that a suggestion is sought for.
func clip(text string) string { return text[:min(len(text), 100)] }

// tables returns the tables in a list. The hint says how to write one.
func (r *remarks) tables(t *node, key, hint string) []*node {
	n := t.child(key)
	if n == nil {
		return nil
	}
	if n.shape != list {
		r.fault(n.place(), "%s: %s", key, hint)
		return nil
	}
	return slices.DeleteFunc(n.children, func(element *node) bool {
		if element.shape != table {
			r.fault(element.place(), "%s: %s", key, hint)
		}
		return element.shape != table
	})
}

func doubleBrackets(key string) string {
	return "write each " + key + " under [[" + key + "]], with double brackets"
}

// texts returns a list of single values, or nil if the key is missing. The hint says what it must be.
func (r *remarks) texts(t *node, key, hint string) (texts []string) {
	n := t.child(key)
	if n == nil {
		return nil
	}
	for _, element := range n.children {
		texts = append(texts, element.text)
	}
	if n.shape != list || slices.ContainsFunc(n.children, func(element *node) bool { return element.shape != single }) {
		r.fault(n.place(), "%s must be %s", key, hint)
	} else if texts == nil || slices.Contains(texts, "") {
		r.fault(n.place(), "%s must not be empty; leave it out to mean every device", key)
	}
	return texts
}

// optional parses a key's value. It returns unset for one that is missing or at fault.
func optional[T any](r *remarks, t *node, key string, unset T, read func(string) (T, error)) T {
	n := t.child(key)
	if n == nil {
		return unset
	}
	if n.shape != single {
		r.fault(n.place(), "%s must be a single value", key)
		return unset
	}
	value, err := read(n.text)
	if err != nil {
		r.fault(n.place(), "%s %.100q: %v", key, n.text, parse.WithLookalike(err, n.text))
		return unset
	}
	return value
}

// required is like [optional], but a missing key is a fault.
func required[T any](r *remarks, t *node, key string, parse func(string) (T, error)) (value T) {
	if t.child(key) == nil {
		r.fault(t.place(), "%s is missing", key)
	}
	return optional(r, t, key, value, parse)
}

// placeOf returns the line of a key, or that of its table if it is missing.
func placeOf(t *node, key string) place {
	if n := t.child(key); n != nil {
		return n.place()
	}
	return t.place()
}
