package page

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// maxGroups bounds the memory that a flood of made-up ids can take.
const maxGroups = 2000

// rejections are a gateway's kept ones, by device and cause.
type rejections struct {
	// groups is set by sorted.
	groups []*rejection
	byKey  *simplelru.LRU[rejectionKey, *rejection]
	// Ungrouped counts those whose groups made room for newer ones.
	Kept, Ungrouped int
}

// rejectionKey has the topic only where no id could be read.
type rejectionKey struct{ device, topic, kind string }

// rejection is a group, shown by its latest member.
type rejection struct {
	id                            uint64
	device, topic, cause, payload string
	// size is that of the whole payload.
	size, count int
	last        time.Time
}

func rejectionOf(r *pb.Reject) *rejection {
	return &rejection{
		id: r.GetId(), device: r.GetDeviceId(), topic: visible([]byte(r.GetTopic())), cause: r.GetCause(),
		payload: excerpt(r.GetPayload()), size: len(r.GetPayload()), count: 1, last: r.GetArrived().AsTime(),
	}
}

// particulars are the parts of a cause that differ from one message to the next.
var particulars = regexp.MustCompile(`^(\w+) (?:".*"\S*|\S+) (is|names|holds) |'.+'|-?[0-9][0-9.]*`)

// add takes rejections oldest first.
func (r *rejections) add(reject *pb.Reject) {
	if r.byKey == nil {
		// NewLRU fails only on a size below 1.
		r.byKey, _ = simplelru.NewLRU(maxGroups, func(_ rejectionKey, oldest *rejection) { r.Ungrouped += oldest.count })
	}
	group := rejectionOf(reject)
	key := rejectionKey{device: group.device, kind: particulars.ReplaceAllString(group.cause, "$1 $2")}
	if key.device == "" {
		key.topic = group.topic
	}
	if earlier, known := r.byKey.Peek(key); known {
		group.count += earlier.count
	}
	r.byKey.Add(key, group)
	r.Kept++
}

// sorted returns the groups, with the newest first.
func (r *rejections) sorted() []*rejection {
	if r.byKey != nil {
		r.groups = newestFirst(r.byKey.Values())
	}
	return r.groups
}

const thenReplay = ", reload, and run meterd rejects replay."

// remedies are tried in order, by a phrase of the cause.
var remedies = []struct{ phrase, remedy string }{
	{"new baseline", "Nothing was billed for this rise. If such rises are real, raise limits.usage."},
	{"limits.payload", "Have the device send smaller messages, or raise limits.payload and restart. Only the start of such a message is kept."},
	{"limits.usage", "If the figure is real, raise limits.usage, restart, and run meterd rejects replay. Otherwise check the device's unit."},
	{"limits.devices", "Raise limits.devices, restart, and run meterd rejects replay. Check first that no device makes up new ids."},
	{"limits.", "Raise the limit that the cause names" + thenReplay},
	{"differs from the topic", "Have the device publish on its own topic. If it reports for others, change the setting that the cause names" + thenReplay},
	{" set ", "Change the setting that the cause names" + thenReplay},
	{"matches no", "Set the path that the cause names to where this payload has the value" + thenReplay},
	{"no source", "Add a source for this topic" + thenReplay},
	{"is not JSON", "Have the device send whole JSON. If it sends something else here, narrow the topic that meterd subscribes to."},
	{"timestamp", "Have the device send a Unix time or RFC 3339. If another field holds the time, set that path" + thenReplay},
	{"_bytes", "Have the device send a whole, positive count of bytes. If it counts in another unit, set that" + thenReplay},
}

func (r *rejection) remedy() string {
	for _, known := range remedies {
		if strings.Contains(r.cause, known.phrase) {
			return known.remedy
		}
	}
	return "Correct what the device sends. Or change the payload settings" + thenReplay
}

func (r *rejection) sender() cell {
	if r.device == "" {
		return cell{Text: "No id", Note: r.topic}
	}
	return text(r.device).to(deviceLink(r.device))
}

func (r *rejection) details() cell {
	c := text(r.cause).to(address("rejection", "id", strconv.FormatUint(r.id, 10))).noting(strings.TrimSpace(r.remedy() + " " + r.caveat()))
	if c.Code = r.payload; r.size > excerptBytes {
		c.Note += " The link shows all " + commas(r.size) + " bytes."
	}
	return c
}

func (v *visit) rejectionColumns() []column[*rejection] {
	return []column[*rejection]{
		{"Device", "device_id", plain, (*rejection).sender},
		{"", "topic", plain, func(r *rejection) cell { return text(r.topic) }},
		{"Cause and remedy", "cause", plain, (*rejection).details},
		{"", "remedy", plain, func(r *rejection) cell { return text(r.remedy()) }},
		{"", "last_payload", plain, func(r *rejection) cell { return text(r.payload) }},
		{"Last", "last_arrived", wideTimed, func(r *rejection) cell { return v.moment(r.last) }},
		{"Times", "count", numeric, func(r *rejection) cell { return count(r.count) }},
	}
}

func briefRejectionColumns() []column[*rejection] {
	return []column[*rejection]{
		{"Device", "device_id", plain, (*rejection).sender},
		{"Cause", "cause", plain, func(r *rejection) cell { return text(r.cause) }},
		{"Times", "count", numeric, func(r *rejection) cell { return count(r.count) }},
	}
}

func (g *GatewaySite) readRejections(v *visit) (*rejections, error) {
	return g.rejections.get(v, struct{}{}, func(ctx context.Context) (*rejections, error) {
		all, request := &rejections{}, &pb.ListRejectsRequest{}
		for {
			page, err := g.server.Gateway.ListRejects(ctx, request)
			for _, reject := range page.GetRejects() {
				all.add(reject)
			}
			request.PageToken = page.GetNextPageToken()
			if err != nil || request.GetPageToken() == "" {
				all.sorted()
				return all, err
			}
		}
	})
}

type rejectedView struct {
	*rejections
	Groups *table
}

func (g *GatewaySite) rejected(v *visit) (rejectedView, error) {
	v.Title = "Rejected input"
	all, err := g.readRejections(v)
	if err != nil {
		return rejectedView{}, err
	}
	return rejectedView{all, newTable(v, "rejected", all.groups, v.rejectionColumns())}, nil
}
