package settling

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/rating"
)

// CreditRecord says that a credit was given, or that it was revoked.
type CreditRecord struct {
	rating.Credit
	Revoked bool `json:"revoked,omitempty"`
	// At is zero in the records of earlier releases.
	At time.Time `json:"at,omitzero"`
	// Entry is the adjustment in which settling found the credit. It is zero if central was asked for it.
	Entry billing.EntryID `json:"entry,omitzero"`
}

// WithCredits returns a copy of the state that has more records in its credit log.
func (s *State) WithCredits(records ...CreditRecord) *State {
	var given, revoked []rating.Credit
	endsRevoked := map[rating.Credit]bool{}
	for _, r := range slices.Backward(records) {
		if r.Revoked {
			revoked, endsRevoked[r.Credit] = append(revoked, r.Credit), true
		} else if !endsRevoked[r.Credit] {
			given = append(given, r.Credit)
		}
	}
	next := *s
	next.Credits, next.CreditLog = s.Credits.Without(revoked...).With(given...), slices.Concat(s.CreditLog, records)
	return &next
}

// KeptCredit is a credit as the operator sees it.
type KeptCredit struct {
	ID string
	CreditRecord
	RevokedAt time.Time
}

// KeptCredits lists all that were given, oldest first.
// An id follows from its credit, and is no count. So after a restore it names the same credit or none, and a mistyped one names none.
func (s *State) KeptCredits() (kept []KeptCredit) {
	latest, taken := map[rating.Credit]int{}, map[string]bool{}
	for _, r := range s.CreditLog {
		if r.Revoked {
			k := &kept[latest[r.Credit]]
			k.Revoked, k.RevokedAt = true, r.At
			continue
		}
		id := creditID(r.Credit, 0)
		for attempt := 1; taken[id]; attempt++ {
			id = creditID(r.Credit, attempt)
		}
		latest[r.Credit], taken[id] = len(kept), true
		kept = append(kept, KeptCredit{ID: id, CreditRecord: r})
	}
	return kept
}

func creditID(c rating.Credit, attempt int) string {
	hash := sha256.Sum256(fmt.Appendf(nil, "%s\x00%d\x00%d\x00%s\x00%d", c.Device, c.From, c.To, c.Reason, attempt))
	return fmt.Sprintf("cr-%x", hash[:5])
}
