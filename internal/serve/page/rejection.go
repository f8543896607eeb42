package page

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// excerptBytes of a payload are in a list. A rejection's own page has the rest.
const excerptBytes = 4 << 10

// excerpt gives the start of a payload, cut between two characters.
func excerpt(payload []byte) string {
	if len(payload) <= excerptBytes {
		return visible(payload)
	}
	end := excerptBytes
	for end > excerptBytes-utf8.UTFMax && !utf8.RuneStart(payload[end]) {
		end--
	}
	return visible(payload[:end]) + "…"
}

// visible leaves a payload as it was sent, but for what a page would hide. That is written as an escape, such as \x00.
func visible(payload []byte) string {
	var shown strings.Builder
	for len(payload) > 0 {
		r, width := utf8.DecodeRune(payload)
		isInvalid := r == utf8.RuneError && width == 1
		if isInvalid || !unicode.IsPrint(r) && !strings.ContainsRune("\t\r\n", r) {
			shown.WriteString(strings.Trim(strconv.Quote(string(payload[:width])), `"`))
		} else {
			shown.WriteRune(r)
		}
		payload = payload[width:]
	}
	return shown.String()
}

type rejectionView struct {
	Sender                                cell
	Topic, Cause, Remedy, Arrived, Caveat string
	Payload                               string
	Size                                  int
}

// caveat says so where a payload is not what the device sent.
func (r *rejection) caveat() string {
	// The meter rejects a heartbeat after its message is gone, and so knows no topic.
	if r.topic == "" {
		return "Shown is the heartbeat that meterd read, since its message is not kept."
	}
	return ""
}

// rejection shows one with its whole payload.
func (g *GatewaySite) rejection(v *visit) (rejectionView, error) {
	v.Title, v.Tab = "Rejected input", "rejected"
	id, err := strconv.ParseUint(v.param("id"), 10, 64)
	if err != nil || id == 0 {
		return rejectionView{}, fmt.Errorf("%w: %.40q is not a rejection's number", books.ErrInvalid, v.param("id"))
	}
	// A page's token is the number of the rejection before it.
	page, err := g.server.Gateway.ListRejects(v.ctx, &pb.ListRejectsRequest{PageToken: strconv.FormatUint(id-1, 10), PageSize: 1})
	if err != nil {
		return rejectionView{}, err
	}
	if len(page.GetRejects()) == 0 || page.GetRejects()[0].GetId() != id {
		return rejectionView{}, fmt.Errorf("%w: no rejection %d is kept; it may have been replayed or pruned", books.ErrNotFound, id)
	}
	kept := page.GetRejects()[0]
	r := rejectionOf(kept)
	return rejectionView{r.sender(), r.topic, r.cause, r.remedy(), v.Moment(r.last), r.caveat(), visible(kept.GetPayload()), r.size}, nil
}
