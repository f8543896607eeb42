package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// maxUsage is the default of limits.usage.
const maxUsage = 1e12

// limits are a gateway's settings of those names.
type limits struct{ payload, nesting, idLength, devices int }

func (l limits) flags() []string {
	return []string{
		"--limits-payload", fmt.Sprint(l.payload), "--limits-nesting", fmt.Sprint(l.nesting),
		"--limits-id-length", fmt.Sprint(l.idLength), "--limits-devices", fmt.Sprint(l.devices),
	}
}

// extremeInput makes payloads at the limits and just past them, and adds up what must be billed.
type extremeInput struct {
	limits
	random *rand.Rand
	// ids are as many as limits.devices allows. The first is one letter, so that the most records fit; the rest are the longest.
	ids []string
	// stamp is the last timestamp, in nanoseconds.
	stamp int64

	heartbeats int64
	bytes      uint64
}

func newExtremeInput(l limits, seed uint64) *extremeInput {
	in := &extremeInput{limits: l, random: rand.New(rand.NewPCG(seed, 0)), ids: []string{"a"}}
	for len(in.ids) < l.devices {
		in.ids = append(in.ids, in.noise(l.idLength))
	}
	return in
}

// noise is text that compresses little.
func (in *extremeInput) noise(length int) string {
	const letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
	text := make([]byte, length)
	for i := range text {
		text[i] = letters[in.random.IntN(len(letters))]
	}
	return string(text)
}

func (in *extremeInput) longID() string { return in.ids[1+in.random.IntN(len(in.ids)-1)] }

// record is a heartbeat that is like no other. It must be rejected unless it is passed to billable.
func (in *extremeInput) record(id string, usage uint64, members string) string {
	in.stamp = max(in.stamp+1, time.Now().UnixNano())
	return fmt.Sprintf(`{"device_id":"%s","timestamp":%d,"up_bytes":%d,"down_bytes":0%s}`, id, in.stamp, usage, members)
}

func (in *extremeInput) billable(id string, usage uint64, members string) string {
	in.heartbeats++
	in.bytes += usage
	return in.record(id, usage, members)
}

// batch is an array of as many records as fit in limits.payload, padded to it. The records must be of one length.
func (in *extremeInput) batch(record func() string) string {
	records := []string{record()}
	for len(records) < (in.payload-1)/(len(records[0])+1) {
		records = append(records, record())
	}
	return in.padded("[" + strings.Join(records, ",") + "]")
}

func (in *extremeInput) padded(payload string) string {
	return payload + strings.Repeat(" ", in.payload-len(payload))
}

// bulk is the members that take a heartbeat to a depth, and nearly to limits.payload.
func (in *extremeInput) bulk(depth int) string {
	filler := in.noise(in.payload - 2*(in.idLength+depth) - 200)
	return fmt.Sprintf(`,"boot_id":"%s","x":%s"%s"%s`, in.noise(in.idLength), strings.Repeat("[", depth-1), filler, strings.Repeat("]", depth-1))
}

// enrolment is a heartbeat from each device, which takes the gateway to limits.devices.
func (in *extremeInput) enrolment() (payloads []string) {
	for _, id := range in.ids {
		payloads = append(payloads, in.billable(id, maxUsage, ""))
	}
	return payloads
}

// kinds returns a maker for each kind of payload. They rely on the enrolment having come first.
func (in *extremeInput) kinds() []func() string {
	const bytesPerRecord, mostRejections = 16, 100
	return []func() string{
		// These are billed.
		func() string { return in.padded(in.billable(in.longID(), maxUsage, in.bulk(in.nesting))) },
		func() string { return in.batch(func() string { return in.billable(in.ids[0], 1, "") }) },
		func() string {
			return in.batch(func() string { return in.billable(in.longID(), maxUsage, `,"boot_id":"`+in.noise(in.idLength)+`"`) })
		},
		// These hold the most records, and the most rejections, that a message may, and then more.
		func() string { return in.padded("[1" + strings.Repeat(",1", in.payload/bytesPerRecord-1) + "]") },
		func() string {
			return in.batch(func() string { return `"` + in.noise(in.payload/mostRejections-4) + `"` })
		},
		func() string { return in.batch(func() string { return "1" }) },
		// These are just past one limit each.
		func() string { return in.padded(in.record(in.longID(), 1, in.bulk(in.nesting))) + " " },
		func() string { return in.padded(in.record(in.longID(), 1, in.bulk(in.nesting+1))) },
		func() string { return in.batch(func() string { return in.record(in.noise(in.idLength+1), 1, "") }) },
		func() string { return in.batch(func() string { return in.record(in.longID(), maxUsage+1, "") }) },
		func() string { return in.batch(func() string { return in.record(in.noise(in.idLength), 1, "") }) },
	}
}

// mixture is as many payloads of each kind, in the seed's order.
func (in *extremeInput) mixture(each int) (payloads []string) {
	kinds := in.kinds()
	for _, i := range in.random.Perm(each * len(kinds)) {
		payloads = append(payloads, kinds[i%len(kinds)]())
	}
	return payloads
}
