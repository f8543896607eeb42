package ingest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/meterd/meterd/billing"
)

const (
	// bytesPerRecord of limits.payload allow one record. A useful record is longer, so only junk meets this limit.
	bytesPerRecord = 16
	// maxRejections is how many records of one message are rejected one by one.
	maxRejections = 100
	// noRecord stands where a billed record was in a kept message of JSON.
	noRecord = "[]"
)

var errNoHeartbeat = errors.New("the payload holds no heartbeat")

// message is the reading of one payload, in either format.
type message struct {
	*decoder
	topic, text string

	inputs           []billing.Input
	records, skipped int
	accepted         []span
	// keptBytes counts the copies of envelopes that rejections hold.
	keptBytes int
}

// span is a record's text, and where in its message that starts.
type span struct {
	text  string
	start int
}

// within is false for a record that a path's modifier made, which has no place in the message.
func (s span) within(text string) bool {
	return s.start >= 0 && s.start < len(text) && strings.HasPrefix(text[s.start:], s.text)
}

type record struct {
	// key is the record's name, if an object holds it.
	key, value gjson.Result
	// line is set for line protocol, where value is a translation.
	line span
}

func (r *record) span() span {
	if r.line.text != "" {
		return r.line
	}
	return span{r.value.Raw, r.value.Index}
}

// read fails if the message as a whole is unusable.
func (m *message) read() (err error) {
	if m.lines {
		err = m.readLines()
	} else {
		err = m.readJSON()
	}
	if err == nil && (len(m.inputs)-len(m.accepted) > maxRejections || m.keptTooMuch()) {
		m.foldRejections()
	}
	return err
}

func (m *message) maxRecords() int { return m.mapping.MaxPayload / bytesPerRecord }

func (m *message) keptTooMuch() bool { return m.keptBytes > 2*m.mapping.MaxPayload }

func (m *message) count(records int) error {
	if m.records += records; m.records > m.maxRecords() {
		return fmt.Errorf("the payload holds over %d records, which is one for every %d bytes of limits.payload", m.maxRecords(), bytesPerRecord)
	}
	return nil
}

// takeRecord accepts, skips or rejects a record. It returns the rejection, if there is one.
func (m *message) takeRecord(r record, envelope *fields, form billing.Form) *billing.Rejection {
	if !m.wants(&r) {
		m.skipped++
		return nil
	}
	var in billing.Input
	err := m.parseRecord(&in.Heartbeat, m.topic, &r, envelope)
	if err == nil {
		m.inputs = append(m.inputs, in)
		m.accepted = append(m.accepted, r.span())
		return nil
	}
	return m.reject(in.Heartbeat.Device, r.span().text, form, err)
}

func (m *message) reject(device, payload string, form billing.Form, cause error) *billing.Rejection {
	in := m.rejection(device, m.topic, payload, form, cause)
	m.inputs = append(m.inputs, in)
	return in.Control.Rejection
}

// foldRejections replaces the message's rejections with one. That one keeps the message
// without its accepted records, so that a replay reads only the others.
func (m *message) foldRejections() {
	rejected := len(m.inputs) - len(m.accepted)
	var firstCause string
	heartbeats := m.inputs[:0]
	for _, in := range m.inputs {
		if in.Control == nil {
			heartbeats = append(heartbeats, in)
		} else if firstCause == "" {
			firstCause = in.Control.Rejection.Cause
		}
	}
	m.inputs = heartbeats
	m.reject("", m.withoutAccepted(), billing.FormMessage, fmt.Errorf("%d records of the message are rejected together; the first: %s", rejected, firstCause))
}

// withoutAccepted leaves in a record whose place is unknown. A replay finds it to be a retry.
func (m *message) withoutAccepted() string {
	var rest strings.Builder
	from := 0
	for _, record := range m.accepted {
		if record.start < from || !record.within(m.text) {
			continue
		}
		rest.WriteString(m.text[from:record.start])
		if !m.lines {
			rest.WriteString(noRecord)
		}
		from = record.start + len(record.text)
	}
	return rest.String() + m.text[from:]
}
