package ingest

import (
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
	// sharedBytes is the longest message whose heartbeats may point into it, and so keep all of it in memory.
	sharedBytes = 256
)

// elements returns an array's values, or any other value by itself. It stops once it has more than limit.
func elements(value gjson.Result, limit int) (found []gjson.Result) {
	if !value.IsArray() {
		return []gjson.Result{value}
	}
	value.ForEach(func(_, element gjson.Result) bool {
		if element.Raw != noRecord {
			found = append(found, element)
		}
		return len(found) <= limit
	})
	return found
}

// noRecord stands where a billed record was in a kept message.
const noRecord = "[]"

// tally follows the records of one message.
type tally struct {
	limit, records int
	accepted       []gjson.Result
}

func (t *tally) count(records int) error {
	if t.records += records; t.records > t.limit {
		return fmt.Errorf("the payload holds over %d records, which is one for every %d bytes of limits.payload", t.limit, bytesPerRecord)
	}
	return nil
}

// foldRejections replaces a message's rejections with one, if there are too many.
// That one keeps the message without its accepted records, so that a replay reads only the others.
func (t *tally) foldRejections(inputs []billing.Input, topic, payload string) []billing.Input {
	rejected := len(inputs) - len(t.accepted)
	if rejected <= maxRejections {
		return inputs
	}
	var firstCause string
	heartbeats := inputs[:0]
	for _, in := range inputs {
		if in.Control == nil {
			heartbeats = append(heartbeats, in)
		} else if firstCause == "" {
			firstCause = in.Control.Rejection.Cause
		}
	}
	clear(inputs[len(heartbeats):])
	cause := fmt.Errorf("%d records of the message are rejected together; the first: %s", rejected, firstCause)
	return append(heartbeats, rejection("", topic, without(payload, t.accepted), billing.FormMessage, cause))
}

// without blanks records in their payload. A record that a path's modifier made has no place there,
// so it stays, and a replay finds it to be a retry.
func without(payload string, records []gjson.Result) string {
	var rest strings.Builder
	from := 0
	for _, record := range records {
		if record.Index >= from && record.Index < len(payload) && strings.HasPrefix(payload[record.Index:], record.Raw) {
			rest.WriteString(payload[from:record.Index])
			rest.WriteString(noRecord)
			from = record.Index + len(record.Raw)
		}
	}
	return rest.String() + payload[from:]
}

// detach copies the texts of heartbeats, and the topics of rejections, out of their message.
func detach(inputs []billing.Input) {
	for i := range inputs {
		h := &inputs[i].Heartbeat
		h.Device, h.BootID, h.Counter = strings.Clone(h.Device), strings.Clone(h.BootID), strings.Clone(h.Counter)
		if control := inputs[i].Control; control != nil {
			control.Rejection.Topic = strings.Clone(control.Rejection.Topic)
		}
	}
}
