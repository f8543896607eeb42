package ingest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/internal/parse"
)

// condition holds for a record whose value at the path matches one of the patterns.
type condition struct {
	path     string
	patterns []string
}

func parseWhere(where map[string][]string) (conditions []condition, _ error) {
	for _, at := range slices.Sorted(maps.Keys(where)) {
		if at == "" || len(where[at]) == 0 {
			return nil, errors.New("where: each entry needs a path and a pattern")
		}
		for _, pattern := range where[at] {
			if !parse.WellFormed(pattern) {
				return nil, fmt.Errorf("where: the pattern %q is malformed", pattern)
			}
		}
		conditions = append(conditions, condition{at, slices.Clone(where[at])})
	}
	return conditions, nil
}

func (d *decoder) wants(r *record) bool {
	for _, c := range d.where {
		value := r.key
		if c.path != keyPath {
			value = lookup(r.value, c.path)
		}
		if value.Type == gjson.Null || !parse.MatchAny(c.patterns, scalar(&value)) {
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
