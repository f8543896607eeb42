package page

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	// maxGroups bounds the memory that a flood of made-up ids can take.
	maxGroups    = 2000
	shownPayload = 400
)

// rejections are a gateway's kept ones, by device and cause.
type rejections struct {
	groups []*rejection
	byKey  map[rejectionKey]*rejection
	// Ungrouped counts those that would have begun a group past maxGroups.
	Kept, Ungrouped int
}

// rejectionKey has the topic only where no id could be read.
type rejectionKey struct{ device, topic, kind string }

// rejection is a group, shown by its latest member.
type rejection struct {
	device, topic, cause, payload string
	count                         int
	last                          time.Time
}

// particulars are the parts of a cause that differ from one message to the next.
var particulars = regexp.MustCompile(`^(\w+) (?:".*"\S*|\S+) (is|names|holds) |'.+'|-?[0-9][0-9.]*`)

func (r *rejections) add(reject *pb.Reject) {
	key := rejectionKey{device: reject.GetDeviceId(), kind: particulars.ReplaceAllString(reject.GetCause(), "$1 $2")}
	if key.device == "" {
		key.topic = excerpt([]byte(reject.GetTopic()))
	}
	r.Kept++
	group := r.byKey[key]
	if group == nil && len(r.groups) == maxGroups {
		r.Ungrouped++
		return
	}
	if group == nil {
		group = &rejection{device: key.device}
		if r.byKey == nil {
			r.byKey = map[rejectionKey]*rejection{}
		}
		r.byKey[key], r.groups = group, append(r.groups, group)
	}
	group.count++
	group.topic, group.cause = excerpt([]byte(reject.GetTopic())), reject.GetCause()
	group.payload, group.last = excerpt(reject.GetPayload()), reject.GetArrived().AsTime()
}

// sorted puts the largest groups first, an order that changes little while the page is open.
func (r *rejections) sorted() []*rejection {
	slices.SortStableFunc(r.groups, func(a, b *rejection) int { return cmp.Compare(b.count, a.count) })
	return r.groups
}

// excerpt gives the start of a payload. One that is not plain text is quoted, with escapes.
func excerpt(payload []byte) string {
	isHidden := func(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) && !unicode.IsSpace(r) }
	end := min(len(payload), shownPayload)
	for end < len(payload) && end > shownPayload-utf8.UTFMax && !utf8.RuneStart(payload[end]) {
		end--
	}
	shown := string(payload[:end])
	if strings.ContainsFunc(shown, isHidden) {
		shown = strconv.Quote(shown)
	}
	if end < len(payload) {
		shown += "…"
	}
	return shown
}

const thenReplay = ", reload, and run meterd rejects replay."

// remedies are tried in order, by a phrase of the cause.
var remedies = []struct{ phrase, remedy string }{
	{"new baseline", "Nothing was billed for this rise. If such rises are real, raise limits.usage."},
	{"limits.payload", "Have the device send smaller messages, or raise limits.payload and restart."},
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

func (v *visit) rejectionColumns() []column[*rejection] {
	return []column[*rejection]{
		{"Device", "device_id", plain, (*rejection).sender},
		{"", "topic", plain, func(r *rejection) cell { return text(r.topic) }},
		{"Cause and remedy", "cause", plain, func(r *rejection) cell {
			c := text(r.cause).noting(r.remedy())
			c.Code = r.payload
			return c
		}},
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
