package ingest

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"
	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

var settingNames = [fieldCount]string{"device_id", "timestamp", "up_bytes", "down_bytes", "seq", "boot_id", "counter"}

// parse fills in the device id first, so that a later fault can name the device.
func (d *Decoder) parse(h *billing.Heartbeat, topic string, found *fields) error {
	if d.topicLevel > 0 {
		id, ok := topicLevel(topic, d.topicLevel)
		if !ok {
			return fmt.Errorf("the topic %.200q has no level %d (payload.device_id)", topic, d.topicLevel)
		}
		found[deviceField] = gjson.Result{Type: gjson.String, Str: id}
	}
	for f := range fieldCount {
		value := &found[f]
		optional := f == seqField || f == bootField || f == counterField && d.paths[f] == ""
		if optional && (value.Type == gjson.Null || f == bootField && value.Raw == `""`) {
			continue
		}
		if !value.Exists() {
			return fmt.Errorf("the path %q (payload.%s) matches nothing", d.paths[f], settingNames[f])
		}
		if err := d.parseField(h, f, value); err != nil {
			return fmt.Errorf("%s %s %w", settingNames[f], excerpt(value), err)
		}
	}
	return d.checkID(h.Device, topic)
}

// checkID keeps one device from billing another: a broker controls topics, but not payloads.
func (d *Decoder) checkID(device, topic string) error {
	if id, ok := topicLevel(topic, d.mapping.IDLevel); ok && id != device && d.topicLevel == 0 {
		return fmt.Errorf("the device id %q differs from the topic's, %.*q; set payload.check_topic = false to allow that", device, d.mapping.MaxIDLength, id)
	}
	return nil
}

func (d *Decoder) parseField(h *billing.Heartbeat, f field, value *gjson.Result) (err error) {
	switch f {
	case deviceField:
		h.Device, err = d.name(value)
	case timestampField:
		h.Timestamp, h.GuessedSeconds, err = d.timestamp(value)
	case upField:
		h.Up, err = wholeNumber(value, math.MaxUint64)
	case downField:
		h.Down, err = wholeNumber(value, math.MaxUint64)
	case seqField:
		h.Seq, err = wholeNumber(value, math.MaxInt64)
		h.HasSeq = true
	case bootField:
		h.BootID, err = d.name(value)
	default:
		h.Counter, err = d.name(value)
	}
	return err
}

// excerpt shows a value in a cause, short and with nothing that a terminal would act on.
func excerpt(value *gjson.Result) string {
	text, more := scalar(value), ""
	if len(text) > 40 {
		text, more = text[:40], "..."
	}
	if quoted := strconv.Quote(text); value.Type == gjson.String || quoted[1:len(quoted)-1] != text {
		text = quoted
	}
	return text + more
}

// scalar is a number's or string's text, without quotes.
func scalar(value *gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}

func (d *Decoder) name(value *gjson.Result) (string, error) {
	switch name := scalar(value); {
	case value.Type != gjson.String && value.Type != gjson.Number:
		return "", errors.New("is not text")
	case strings.TrimSpace(name) == "":
		return "", errors.New("is empty")
	case len(name) > d.mapping.MaxIDLength:
		return "", fmt.Errorf("is longer than limits.id_length (%d)", d.mapping.MaxIDLength)
	case strings.ContainsFunc(name, func(r rune) bool { return r == utf8.RuneError || unicode.IsControl(r) }):
		return "", errors.New("holds a control character, or is not UTF-8")
	default:
		return name, nil
	}
}

var (
	errNotNumber = errors.New("is not a number")
	errTooLarge  = errors.New("is too large")
)

// number reads any spelling of a number that is not negative, exactly.
func number(text string) (decimal.Decimal, error) {
	const maxDigits = 80 // Bounds the work that 1e999999999 would take.
	if len(text) > maxDigits {
		return decimal.Zero, fmt.Errorf("is not a number of up to %d digits", maxDigits)
	}
	n, err := decimal.NewFromString(text)
	switch {
	case err != nil:
		return n, errNotNumber
	case n.IsZero():
		return decimal.Zero, nil
	case n.IsNegative():
		return n, errors.New("is negative")
	case n.Exponent() > maxDigits:
		return n, errTooLarge
	case n.Exponent() < -maxDigits:
		return n, errors.New("is not a whole number")
	}
	return n, nil
}

func wholeNumber(value *gjson.Result, limit uint64) (uint64, error) {
	text := scalar(value)
	if plain, err := strconv.ParseUint(text, 10, 64); err == nil && plain <= limit {
		return plain, nil
	}
	switch n, err := number(text); {
	case err != nil:
		return 0, err
	case !n.IsInteger():
		return 0, errors.New("is not a whole number")
	case n.GreaterThan(decimal.NewFromUint64(limit)):
		return 0, errTooLarge
	default:
		return n.BigInt().Uint64(), nil
	}
}

// The years 1 to 9999 are what RFC 3339 and protobuf can both write.
const (
	firstSecond = -62135596800
	lastSecond  = 253402300799
)

func (d *Decoder) timestamp(value *gjson.Result) (at time.Time, guessedSeconds bool, _ error) {
	text := scalar(value)
	if strings.Contains(text, ":") {
		at, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(text), " ", "T", 1))
		if err != nil {
			return at, false, errors.New("is neither a number nor RFC 3339 with a zone, as 2026-03-01T10:00:00Z is")
		}
		if at.Unix() < firstSecond || at.Unix() > lastSecond {
			return at, false, errors.New("is outside the years 1 to 9999")
		}
		return at.UTC(), false, nil
	}
	whole, err := strconv.ParseUint(text, 10, 64)
	var fraction decimal.Decimal
	fractional := err != nil
	if fractional {
		n, err := number(text)
		if err != nil {
			return at, false, err
		}
		if !n.BigInt().IsUint64() {
			return at, false, errTooLarge
		}
		whole, fraction = n.BigInt().Uint64(), n.Sub(n.Floor())
	}
	unit := d.mapping.TimestampUnit
	if unit == 0 {
		unit = unitBySize(whole)
		guessedSeconds = unit == time.Second
	}
	perSecond := uint64(time.Second / unit)
	if whole/perSecond > lastSecond {
		return at, false, errTooLarge
	}
	nanos := int64(whole%perSecond) * int64(unit)
	if fractional {
		nanos += fraction.Mul(decimal.NewFromInt(int64(unit))).IntPart()
	}
	return time.Unix(int64(whole/perSecond), nanos).UTC(), guessedSeconds, nil
}

func unitBySize(n uint64) time.Duration {
	switch {
	case n >= 1e17:
		return time.Nanosecond
	case n >= 1e14:
		return time.Microsecond
	case n >= 1e11 || n < 1e9: // The small ones count from boot.
		return time.Millisecond
	}
	return time.Second
}
