package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

// Mapping says where a payload's fields are, as gjson paths, how to read them, and how large the payload may be.
type Mapping struct {
	// Records is the path of a nested array or object of heartbeats, if there is one.
	Records string
	// DeviceID may also be "topic:N", for the topic's Nth level from 1, or "key:", for the record's name in its object.
	DeviceID string
	// Timestamp is empty for devices with no clock.
	Timestamp string
	// One of Up and Down is empty for devices that report one total.
	Up, Down string
	// Seq and BootID may be absent from a payload.
	Seq, BootID string
	// Counter, if set, names which of a device's counters a record reads. It takes the same forms as DeviceID.
	Counter string
	// TimestampUnit overrides the unit that a numeric timestamp's size suggests.
	TimestampUnit time.Duration
	// IDLevel, if set, is the topic's level, from 1, that a payload's id must equal. Input without a topic is exempt.
	IDLevel int

	MaxPayload, MaxNesting, MaxIDLength int
	// MaxDelta, if set, rejects a larger heartbeat with its payload. The meter would too, but no longer has the payload.
	MaxDelta uint64

	// EventID, if set, is the path of what identifies a heartbeat among its device's.
	EventID string
	// Format is "json", the default, or "influx" for line protocol.
	Format string
	// Compression is "none", the default, or "gzip".
	Compression string
	// Unit, if set, is what Up and Down count, such as "kB", "MiB" or "bit". They may then have a fraction.
	Unit string
	// TimeZone, if set, is the IANA zone of timestamps that name none.
	TimeZone string
	// IDCase is "keep", the default, or "lower" or "upper" to fold device ids.
	IDCase string
	// Absent is "reject", the default, or "zero" to read a count that is left out, or null, as 0.
	Absent string
}

// DefaultMapping reads the standard heartbeat.
func DefaultMapping() Mapping {
	return Mapping{
		DeviceID: "device_id", Timestamp: "timestamp", Up: "up_bytes", Down: "down_bytes", Seq: "seq", BootID: "boot_id",
		MaxPayload: 64 << 10, MaxNesting: 32, MaxIDLength: 128,
	}
}

type field int

const (
	deviceField field = iota
	timestampField
	upField
	downField
	seqField
	bootField
	counterField
	eventField
	fieldCount
)

var settingNames = [fieldCount]string{"device_id", "timestamp", "up_bytes", "down_bytes", "seq", "boot_id", "counter", "event_id"}

type fields [fieldCount]gjson.Result

// envelopeFields may be in the object around a record.
var envelopeFields = []field{deviceField, timestampField, bootField}

const (
	// wholePayload is the value of Records for a payload whose own members are the records.
	wholePayload = "@this"
	// keyPath stands for a record's name in its object.
	keyPath = "key:"
)

// origin is where a field comes from, if not from a path.
type origin struct {
	TopicLevel int
	key        bool
}

// newDecoder's errors start with the key of the setting that is at fault.
func newDecoder(route *Route) (*decoder, error) {
	m := route.Mapping
	d := &decoder{
		mapping: m, section: "payload", lines: m.Format == "influx",
		paths: [...]string{m.DeviceID, m.Timestamp, m.Up, m.Down, m.Seq, m.BootID, m.Counter, m.EventID},
	}
	var unitErr, zoneErr, whereErr error
	d.unitBits, unitErr = parseUnit(m.Unit)
	d.zone, zoneErr = parseZone(m.TimeZone)
	d.where, whereErr = parseWhere(route.Where)
	if err := cmp.Or(m.check(), unitErr, zoneErr, whereErr, d.findOrigin(deviceField), d.findOrigin(counterField)); err != nil {
		return nil, err
	}
	for f, path := range d.paths {
		if gjson.Escape(path) != path {
			d.nested = append(d.nested, field(f))
		}
		d.required[f] = path != "" && field(f) != seqField && field(f) != bootField || d.origins[f] != origin{}
	}
	if m.Absent == "zero" {
		d.required[upField], d.required[downField] = false, false
	}
	d.positional = isPosition(m.Up) || isPosition(m.Down)
	if route.Source != nil {
		d.meterAs(*route.Source)
	}
	d.flat = d.nested == nil && d.where == nil && m.Records == "" && !d.lines && m.Absent != "zero"
	return d, nil
}

func (d *decoder) meterAs(source billing.Source) {
	if d.unitBits != bitsPerByte {
		source.UnitBits = d.unitBits
	}
	d.source, d.sourceName = &source, source.Name
	if source.Name != "" {
		d.section = "source"
	}
}

func (m *Mapping) check() error {
	switch {
	case m.DeviceID == "":
		return errors.New("device_id: it must not be empty")
	case m.Up == "" && m.Down == "":
		return errors.New("up_bytes: it and down_bytes must not both be empty")
	case m.Format == "influx" && m.Records != "":
		return errors.New("records: in line protocol each line is a record, so leave it out")
	}
	return cmp.Or(
		checkChoice("format", m.Format, "json", "influx"),
		checkChoice("compression", m.Compression, "none", "gzip"),
		checkChoice("absent", m.Absent, "reject", "zero"),
		checkChoice("id_case", m.IDCase, "keep", "lower", "upper"))
}

func checkChoice(key, value string, choices ...string) error {
	if value == "" || slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s: %q is not one of %s", key, value, strings.Join(choices, ", "))
}

func (d *decoder) findOrigin(f field) error {
	path, from := d.paths[f], &d.origins[f]
	level, inTopic := strings.CutPrefix(path, "topic:")
	switch {
	case inTopic:
		if from.TopicLevel, _ = strconv.Atoi(level); from.TopicLevel < 1 {
			return fmt.Errorf("%s: %q must name a level of the topic from 1, as topic:2 does", settingNames[f], path)
		}
	case path != keyPath:
		return nil
	case d.mapping.Records == "":
		return fmt.Errorf(`%s: "key:" needs records, the path of an object of records; %q is the whole payload`, settingNames[f], wholePayload)
	case d.keyed:
		return errors.New(`counter: a record has one name, and device_id = "key:" has taken it`)
	default:
		from.key, d.keyed = true, true
	}
	d.paths[f] = ""
	return nil
}

// setting names a key as the settings file has it.
func (d *decoder) setting(key string) string { return d.section + "." + key }
