package scope

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// standIn is what a customer reads in place of a gateway's id, which may name a site or another customer.
// It never changes, so an entry keeps its id.
func (v view) standIn(gateway string) string {
	if gateway == "" || gateway == books.CentralID {
		return gateway
	}
	sum := sha256.Sum256([]byte(gateway + "/" + v.customer))
	return fmt.Sprintf("gateway-%x", sum[:4])
}

func (v view) standInEntry(text string) string {
	id, err := billing.ParseEntryID(text)
	if err != nil {
		return text
	}
	id.Gateway = v.standIn(id.Gateway)
	return id.String()
}

// realEntry undoes standInEntry, and leaves any other id as it is.
func (v view) realEntry(text string) string {
	id, err := billing.ParseEntryID(text)
	if err != nil {
		return text
	}
	for _, gateway := range v.central.Gateways() {
		if v.standIn(gateway) == id.Gateway {
			id.Gateway = gateway
			break
		}
	}
	return id.String()
}

// hideOtherGateways keeps, of the gateways that are behind, stand-ins for those in an answer's rows.
func hideOtherGateways[Row interface{ GetGatewayId() string }](v view, complete *pb.Completeness, rows []Row) {
	inAnswer := map[string]bool{}
	for _, row := range rows {
		inAnswer[row.GetGatewayId()] = true
	}
	behind := complete.GetGatewaysBehind()
	complete.GatewaysBehind = nil
	for _, gateway := range behind {
		if inAnswer[gateway] {
			complete.GatewaysBehind = append(complete.GatewaysBehind, v.standIn(gateway))
		}
	}
}

// word matches a quoted name, a number, a gateway's id or an entry's id, each as a whole.
var word = regexp.MustCompile(`"[^"]*"|[\w-]+(\.\d+)*`)

func (v view) hideGatewaysIn(explained *pb.ExplainEntryResponse) {
	gateways := slices.Sorted(slices.Values(v.central.Gateways()))
	inWords := func(text string) string {
		return word.ReplaceAllStringFunc(text, func(word string) string {
			if _, isGateway := slices.BinarySearch(gateways, word); isGateway {
				return v.standIn(word)
			}
			return v.standInEntry(word)
		})
	}
	for i, step := range explained.GetArithmetic() {
		explained.Arithmetic[i] = inWords(step)
	}
	for _, p := range explained.GetHeartbeats() {
		p.GatewayId, p.CopyOfGatewayId, p.Reason = v.standIn(p.GetGatewayId()), v.standIn(p.GetCopyOfGatewayId()), inWords(p.GetReason())
	}
	if explained.GetEvidenceOutOfReach() != "" {
		explained.EvidenceOutOfReach = "the gateway that may have its heartbeats cannot be reached just now"
	}
}

// newSealer has a key that lasts until the process ends.
func newSealer() cipher.AEAD {
	key := make([]byte, 32)
	_, _ = rand.Read(key) // None of these three can fail.
	block, _ := aes.NewCipher(key)
	sealer, _ := cipher.NewGCMWithRandomNonce(block)
	return sealer
}

func (v view) seal(pageToken string) string {
	if pageToken == "" {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(v.sealer.Seal(nil, nil, []byte(pageToken), []byte(v.customer)))
}

func (v view) unseal(pageToken string) (string, error) {
	if pageToken == "" {
		return "", nil
	}
	data, err := base64.RawURLEncoding.DecodeString(pageToken)
	if err == nil {
		data, err = v.sealer.Open(nil, nil, data, []byte(v.customer))
	}
	if err != nil {
		return "", fmt.Errorf("%w: the page token is not from this run of central; start at the first page", books.ErrInvalid)
	}
	return string(data), nil
}
