package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/parse"
)

// table is TOML as its parser gives it, before anything is known of its keys.
type table = map[string]any

func readText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	return string(data), err
}

func (c *Config) readFile(path string) error {
	document, err := readText(path)
	if err != nil {
		return err
	}
	var root table
	if err := toml.Unmarshal([]byte(document), &root); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := syntax.Position()
			return fmt.Errorf("%s:%d:%d: %s", path, line, column, parse.SyntaxCause(textFrom(document, line, column), err.Error()))
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	tariffs, rules, err := catalog.ReadSettings(path, []byte(document))
	if err != nil {
		return err
	}
	if c.Alerts.Rules = rules; tariffs != nil {
		c.Billing.Tariffs, c.sources["tariff"] = tariffs, path
	}
	delete(root, "tariff")
	delete(root, "alert")
	if err := c.readSources(path, document, root); err != nil {
		return err
	}
	if err := c.readTable(path, "", root); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// textFrom returns a document from a line and a byte of it, both counted from 1.
func textFrom(document string, line, column int) string {
	for range line - 1 {
		_, document, _ = strings.Cut(document, "\n")
	}
	return document[min(max(column-1, 0), len(document)):]
}

func (c *Config) readTable(path, prefix string, t table) error {
	settings := c.Settings()
	for _, name := range slices.Sorted(maps.Keys(t)) {
		key := prefix + name
		i := slices.IndexFunc(settings, func(s Setting) bool { return s.Flag() == flagName(key) })
		if inner, ok := t[name].(table); ok && (i < 0 || settings[i].Value.Type() != "table") {
			if err := c.readTable(path, key+".", inner); err != nil {
				return err
			}
			continue
		}
		if i < 0 {
			keys := []string{"tariff", "source", "alert"}
			for _, s := range settings {
				keys = append(keys, s.Key)
			}
			return fmt.Errorf("unknown setting %q; %s", key, parse.Suggest(key, keys, "meterd config example lists them all"))
		}
		if err := c.set(settings[i], path, t, name); err != nil {
			return fmt.Errorf("%s%w", prefix, err)
		}
	}
	return nil
}

// set gives a setting the value that a key of the file has.
func (c *Config) set(s Setting, path string, t table, key string) error {
	if c.sources[s.Key] != "" {
		return fmt.Errorf("%s is set twice", key)
	}
	c.sources[s.Key] = path
	where, takesTable := s.Value.(conditions)
	if inner, isTable := t[key].(table); takesTable && isTable {
		if err := where.setTable(inner); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		return nil
	}
	_, err := field(t, key, func(text string) (bool, error) { return true, s.Value.Set(text) })
	return err
}

// field parses the value of a key as it would be typed in a flag.
func field[T any](t table, key string, read func(string) (T, error)) (parsed T, err error) {
	switch v := t[key].(type) {
	case nil:
		return parsed, fmt.Errorf("%s is missing", key)
	case float64:
		parsed, err = read(strconv.FormatFloat(v, 'f', -1, 64)) // The shortest form is what was typed.
	case time.Time:
		parsed, err = read(v.Format(time.RFC3339Nano))
	case []any, table:
		err = errors.New("it must be a single value")
	default:
		parsed, err = read(fmt.Sprint(v))
		err = parse.WithLookalike(err, fmt.Sprint(v))
	}
	if err != nil {
		return parsed, fmt.Errorf("%s: %w", key, err)
	}
	return parsed, nil
}

// list returns the key's array, if every element is a T.
func list[T any](t table, key string) (elements []T, ok bool) {
	values, ok := t[key].([]any)
	for _, v := range values {
		element, isT := v.(T)
		elements, ok = append(elements, element), ok && isT
	}
	return elements, ok
}

func onlyKeys(t table, known ...string) error {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if !slices.Contains(known, key) {
			return fmt.Errorf("unknown key %q; %s", key, parse.Suggest(key, known, "the keys are "+strings.Join(known, ", ")))
		}
	}
	return nil
}

// tableLine finds the line that one of an array of tables starts on, which the parser does not keep.
func tableLine(document, name string, index int) int {
	header := regexp.MustCompile(`(?m)^[ \t]*\[\[?[ \t]*` + name + `[ \t]*\]`)
	if headers := header.FindAllStringIndex(document, -1); index < len(headers) {
		return 1 + strings.Count(document[:headers[index][0]], "\n")
	}
	return 1
}
