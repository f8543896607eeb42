package ingest

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// condition holds for a record whose value at the path matches one of the patterns.
type condition struct {
	path     string
	patterns []string
}

// unslash makes a slash an ordinary character to path.Match, as it is in a tariff's patterns.
func unslash(text string) string { return strings.ReplaceAll(text, "/", "\x01") }

func parseWhere(where map[string][]string) (conditions []condition, _ error) {
	for _, at := range slices.Sorted(maps.Keys(where)) {
		if at == "" || len(where[at]) == 0 {
			return nil, errors.New("where: each entry needs a path and a pattern")
		}
		c := condition{path: at}
		for _, pattern := range where[at] {
			if _, err := path.Match(unslash(pattern), ""); err != nil {
				return nil, fmt.Errorf("where: the pattern %q is malformed", pattern)
			}
			c.patterns = append(c.patterns, unslash(pattern))
		}
		conditions = append(conditions, c)
	}
	return conditions, nil
}

func (d *Decoder) wants(r *record) bool {
	for _, c := range d.where {
		value := r.key
		if c.path != keyPath {
			value = lookup(r.value, c.path)
		}
		matches := func(pattern string) bool {
			matched, _ := path.Match(pattern, unslash(scalar(&value))) // parseWhere has checked the pattern.
			return matched
		}
		if value.Type == gjson.Null || !slices.ContainsFunc(c.patterns, matches) {
			return false
		}
	}
	return true
}

// lookup finds a path as extract does: a key that is spelled like the whole path comes first.
func lookup(record gjson.Result, path string) gjson.Result {
	if literal := gjson.Escape(path); literal != path {
		if value := record.Get(literal); value.Exists() {
			return value
		}
	}
	return record.Get(path)
}
