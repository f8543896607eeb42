package config

import (
	"errors"
	"fmt"
	"maps"
	"os"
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
	text, err := asFlag(t[key])
	if err == nil {
		err = parse.WithLookalike(s.Value.Set(text), text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	return nil
}

// asFlag writes a TOML value as it would be typed in a flag.
func asFlag(value any) (string, error) {
	switch v := value.(type) {
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), nil // The shortest form is what was typed.
	case time.Time:
		return v.Format(time.RFC3339Nano), nil
	case []any, table:
		return "", errors.New("it must be a single value")
	}
	return fmt.Sprint(value), nil
}
