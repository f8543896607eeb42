package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // A gateway's image may have no zone files.
	"unicode"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/parse"
)

const (
	// maxSources keeps the search for each message's source short.
	maxSources    = 64
	maxSourceName = 256
)

// Route is one source. Its Source is never nil, and has no name where the file has no [[source]].
type Route struct {
	ingest.Route
	// IDLevel is the topic's level, from 1, that is the device's id, or 0. Credentials need it even where the topic is not checked.
	IDLevel int
}

// IsOwnTopic reports whether a topic that the route takes has a device's id at its IDLevel.
func (r *Route) IsOwnTopic(topic, device string) bool {
	level, found := ingest.TopicLevel(topic, r.IDLevel)
	return found && level == device
}

// ShownWhere is the route's where, as a file would have it.
func (r *Route) ShownWhere() string { return conditions{&r.Where}.String() }

// sourceTable is a [[source]], held as the settings that a file with that source alone would have.
type sourceTable struct {
	*Config
	name string
	// place is where it is in the file.
	place string
}

// HasSources reports whether the file has any [[source]].
func (c *Config) HasSources() bool { return len(c.sourceTables) > 0 }

// Routes lists the sources in order. Without any [[source]] there is one, made of mqtt.topic and [payload].
func (c *Config) Routes() []Route {
	if !c.HasSources() {
		return []Route{c.route("")}
	}
	routes := make([]Route, len(c.sourceTables))
	for i, t := range c.sourceTables {
		routes[i] = t.route(t.name)
	}
	return routes
}

func (c *Config) route(name string) Route {
	return Route{ingest.Route{Topic: c.MQTT.Topic, Mapping: c.Mapping, Where: c.where, Source: new(c.metering(name))}, c.MQTT.IDLevel}
}

func (c *Config) metering(name string) billing.Source {
	b := &c.Billing
	return billing.Source{Name: name, Cumulative: b.Cumulative, Spread: b.Spread, SpreadLong: b.SpreadLong, CounterBits: b.CounterBits}
}

// Router reads by the routes, for a meter that has these settings. It keeps their limits.payload, since a connection's own limit follows from it.
func (c *Config) Router(routes []Route) (*ingest.Router, error) {
	plain := make([]ingest.Route, len(routes))
	for i, route := range routes {
		route.Mapping.MaxPayload = c.Mapping.MaxPayload
		if !route.Source.Cumulative {
			route.Mapping.MaxDelta = c.Billing.MaxUsage
		}
		if *route.Source == c.metering("") && route.Mapping.Unit == "" && route.Mapping.Timestamp != "" {
			route.Source = nil // The settings say it all, so each heartbeat need not.
		}
		plain[i] = route.Route
	}
	return ingest.NewRouter(plain...)
}

// SourceSettings lists the settings of each [[source]], by the keys that they have there.
func (c *Config) SourceSettings() (all [][]SourceSetting) {
	for _, t := range c.sourceTables {
		settings := []SourceSetting{{"name", t.name, t.Source("name")}}
		for _, s := range t.Settings() {
			if key := sourceKey(s.Key); key != "" {
				settings = append(settings, SourceSetting{key, s.Shown(), t.Source(s.Key)})
			}
		}
		all = append(all, settings)
	}
	return all
}

// SourceSetting is a key of a [[source]], its value, and where that came from.
type SourceSetting struct{ Key, Value, From string }

// IsOverridden reports whether a setting has given way to the keys of [[source]].
func (c *Config) IsOverridden(key string) bool {
	return c.HasSources() && sourceKey(key) != "" && key != "billing.spread"
}

// sourceKey returns the key that stands for a setting in a [[source]], if one does.
func sourceKey(setting string) string {
	section, key := parse.SplitKey(setting)
	if section == "payload" || slices.Contains([]string{"mqtt.topic", "mqtt.id_level", "billing.spread"}, setting) {
		return key
	}
	return ""
}

// readSources takes the [[source]] tables out of root.
func (c *Config) readSources(path, document string, root table) error {
	if root["source"] == nil {
		return nil
	}
	tables, _ := root["source"].([]any)
	if len(tables) == 0 || slices.ContainsFunc(tables, func(t any) bool { _, isTable := t.(table); return !isTable }) {
		return fmt.Errorf("%s:%d: write each source under [[source]], with double brackets", path, sourceLine(document, 0))
	}
	delete(root, "source")
	for i, t := range tables {
		source := sourceTable{Config: Default(Gateway), place: fmt.Sprintf("%s:%d: source %d", path, sourceLine(document, i), i+1)}
		if i == maxSources {
			return fmt.Errorf("%s: a file may have up to %d sources", source.place, maxSources)
		}
		if err := source.read(path, t.(table)); err != nil {
			return fmt.Errorf("%s: %w", source.place, err)
		}
		c.sourceTables = append(c.sourceTables, source)
	}
	return nil
}

var sourceHeader = regexp.MustCompile(`(?m)^[ \t]*\[\[?[ \t]*source[ \t]*\]`)

// sourceLine finds the line that a [[source]] starts on, which the parser does not keep.
func sourceLine(document string, index int) int {
	if headers := sourceHeader.FindAllStringIndex(document, -1); index < len(headers) {
		return 1 + strings.Count(document[:headers[index][0]], "\n")
	}
	return 1
}

func (s *sourceTable) read(path string, t table) error {
	settings := map[string]Setting{"name": {Key: "name", Value: text(&s.name, notEmpty)}}
	for _, setting := range s.Settings() {
		if key := sourceKey(setting.Key); key != "" {
			settings[key] = setting
		}
	}
	for _, written := range slices.Sorted(maps.Keys(t)) {
		setting, known := settings[strings.ReplaceAll(written, "-", "_")]
		if !known {
			keys := slices.Sorted(maps.Keys(settings))
			return fmt.Errorf("unknown key %q; %s", written, parse.Suggest(written, keys, "the keys are "+strings.Join(keys, ", ")))
		}
		if err := s.set(setting, path, t, written); err != nil {
			return err
		}
	}
	s.name = cmp.Or(s.name, s.MQTT.Topic)
	if len(s.name) > maxSourceName || strings.ContainsFunc(s.name, unicode.IsControl) {
		return fmt.Errorf("name: it must be up to %d bytes, with no control characters; it is the topic if not given", maxSourceName)
	}
	return nil
}

// finishSources checks each source, and how they go together.
func (c *Config) finishSources(role Role) error {
	if !c.HasSources() {
		c.Billing.SourceName = c.MQTT.Topic
		return c.finishPayload("payload.", "mqtt.")
	}
	if err := c.refuseBothKinds(role); err != nil {
		return err
	}
	for i, s := range c.sourceTables {
		s.Mapping.MaxPayload, s.Mapping.MaxNesting, s.Mapping.MaxIDLength = c.Mapping.MaxPayload, c.Mapping.MaxNesting, c.Mapping.MaxIDLength
		if s.sources["billing.spread"] == "" {
			s.Billing.Spread, s.Billing.SpreadLong = c.Billing.Spread, c.Billing.SpreadLong
			s.sources["billing.spread"] = c.sources["billing.spread"]
		}
		if err := cmp.Or(s.finishPayload("", ""), s.checkLevels(), s.checkAfter(c.sourceTables[:i])); err != nil {
			return fmt.Errorf("%s: %w", s.place, err)
		}
	}
	if c.sources["mqtt.topic"] == "" {
		c.MQTT.Topic = c.sourceTables[0].MQTT.Topic // It is where send and simulate publish.
	}
	return nil
}

// refuseBothKinds lets a command that only publishes choose its topic by a flag.
func (c *Config) refuseBothKinds(role Role) error {
	if role&(Gateway|Rating) == 0 {
		return nil
	}
	for _, s := range c.Settings() {
		if from := c.sources[s.Key]; from != "" && c.IsOverridden(s.Key) {
			return fmt.Errorf("%s: %s, from %s, has no effect beside [[source]]; move it into a source, as %s", c.sourceTables[0].place, s.Key, from, sourceKey(s.Key))
		}
	}
	return nil
}

// checkLevels refuses a level that no topic of the source has.
func (s *sourceTable) checkLevels() error {
	for _, field := range [][2]string{{"device_id", s.Mapping.DeviceID}, {"counter", s.Mapping.Counter}} {
		number, inTopic := strings.CutPrefix(field[1], "topic:")
		level, _ := strconv.Atoi(number)
		if topic := s.MQTT.Topic; inTopic && level > 1+strings.Count(topic, "/") && !strings.HasSuffix(topic, "#") {
			return fmt.Errorf("%s: the topic %s has no level %d", field[0], topic, level)
		}
	}
	return nil
}

func (s *sourceTable) checkAfter(earlier []sourceTable) error {
	var filters, takers []string
	for i, other := range earlier {
		filters = append(filters, other.MQTT.Topic)
		if overlap(other.MQTT.Topic, s.MQTT.Topic) {
			takers = append(takers, fmt.Sprintf("source %d (%s)", i+1, other.MQTT.Topic))
		}
	}
	if covered(s.MQTT.Topic, filters) {
		return fmt.Errorf("it can never match: all of %s goes to %s, since a message belongs to the first source that matches; list the narrower topic first",
			s.MQTT.Topic, strings.Join(takers, " or "))
	}
	if i := slices.IndexFunc(earlier, func(other sourceTable) bool { return other.name == s.name }); i >= 0 {
		return fmt.Errorf("name: source %d is called %q too; counters are kept by the name, so give each its own", i+1, s.name)
	}
	return nil
}

var timestampUnits = map[string]time.Duration{"s": time.Second, "ms": time.Millisecond, "us": time.Microsecond, "ns": time.Nanosecond}

// finishPayload derives and checks the settings of one source. The prefixes are what its keys start with in the file.
func (c *Config) finishPayload(payload, mqtt string) error {
	b, m := &c.Billing, &c.Mapping
	b.Cumulative, m.TimestampUnit = c.mode == "cumulative", timestampUnits[c.unit]
	// The default path of seq does not count, since nothing says that the devices send it.
	namesSeq := m.Seq != "" && c.sources["payload.seq"] != ""
	switch {
	case b.CounterBits != 0 && (b.CounterBits < 8 || !b.Cumulative):
		return fmt.Errorf(`%scounter_bits must be from 8 to 64, and needs %[1]smode = "cumulative"`, payload)
	case m.Timestamp == "" && !b.Cumulative && !namesSeq && m.EventID == "":
		return errors.New(payload + `timestamp is empty, so nothing tells a delta from its retry; name a seq or an event_id, as seq = "seq" does, or send counters with mode = "cumulative"`)
	}
	if _, err := c.Router([]Route{c.route("")}); err != nil {
		return fmt.Errorf("%s%w", payload, err)
	}
	if err := c.findIDLevel(mqtt); err != nil {
		return err
	}
	if c.checkTopic {
		m.IDLevel = c.MQTT.IDLevel
	}
	return nil
}

// findIDLevel settles which level of the topic is the device's id. It guesses only where that is plain.
func (c *Config) findIDLevel(prefix string) error {
	levels, level := strings.Split(c.MQTT.Topic, "/"), &c.MQTT.IDLevel
	if *level != 0 && (*level > len(levels) || levels[*level-1] != "+") {
		return fmt.Errorf("%sid_level must be the place of a + in %[1]stopic (%s), counted from 1", prefix, c.MQTT.Topic)
	}
	for i := range levels {
		named := c.Mapping.DeviceID == fmt.Sprint("topic:", i+1) || i > 0 && (levels[i-1] == "devices" || levels[i-1] == "device")
		if *level == 0 && levels[i] == "+" && named {
			*level = i + 1
		}
	}
	return nil
}
