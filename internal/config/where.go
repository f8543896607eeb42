package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

var errWhere = errors.New(`it must be paths and patterns, such as { "tags.interface" = "wwan*" }`)

// conditions is the one setting that is a table. A flag or a variable gives it in TOML too, or as one path=pattern.
type conditions struct{ target *map[string][]string }

func (conditions) Type() string { return "table" }

func (c conditions) String() string {
	var members []string
	for _, path := range slices.Sorted(maps.Keys(*c.target)) {
		var patterns []string
		for _, pattern := range (*c.target)[path] {
			patterns = append(patterns, strconv.Quote(pattern))
		}
		value := strings.Join(patterns, ", ")
		if len(patterns) != 1 {
			value = "[" + value + "]"
		}
		members = append(members, fmt.Sprintf("%q = %s", path, value))
	}
	if members == nil {
		return ""
	}
	return "{ " + strings.Join(members, ", ") + " }"
}

func (c conditions) Set(text string) error {
	text = strings.TrimSpace(text)
	path, pattern, isPair := strings.Cut(text, "=")
	var document struct{ Where table }
	switch {
	case text == "":
	case text[0] != '{' && isPair && !strings.Contains(pattern, "="):
		document.Where = table{strings.Trim(path, ` "'`): strings.Trim(pattern, ` "'`)}
	case toml.Unmarshal([]byte("where = "+text), &document) != nil:
		return errWhere
	}
	return c.setTable(document.Where)
}

func (c conditions) setTable(t table) error {
	*c.target = map[string][]string{}
	return c.add("", t)
}

// add joins nested keys with dots, since TOML takes a path without quotes for tables.
func (c conditions) add(prefix string, t table) error {
	for key, value := range t {
		if inner, ok := value.(table); ok {
			if err := c.add(prefix+key+".", inner); err != nil {
				return err
			}
			continue
		}
		values, isList := value.([]any)
		if !isList {
			values = []any{value}
		}
		patterns := make([]string, len(values))
		for i := range values {
			var err error
			if patterns[i], err = asFlag(values[i]); err != nil {
				return errWhere
			}
		}
		(*c.target)[prefix+key] = patterns
	}
	return nil
}
