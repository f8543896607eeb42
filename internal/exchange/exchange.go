// Package exchange is the protocol between a gateway and central: subjects, messages and the hash chain.
// docs/formats.md describes the exchange.
package exchange

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/checkpoint"
	"github.com/meterd/meterd/internal/storage/wire"
)

const (
	// A message has the oldest version whose readers understand it.
	firstVersion = 1
	// Withdrawing is the version of a message whose entries withdraw bytes. Earlier builds expect that only of central.
	Withdrawing = 2
	// Version is the newest that this build reads.
	Version = Withdrawing

	// MaxMessage stays under NATS's default limit of 1 MiB.
	MaxMessage = 900 << 10
	// BatchEntries is the most that a gateway puts in one message.
	BatchEntries = 4096
)

// Subjects are the names under one central.
type Subjects struct{ Central string }

// Stream names the JetStream stream that holds every gateway's log.
func (s Subjects) Stream() string { return "METERD_" + s.Central }

// Log is where a gateway appends [Message]s.
func (s Subjects) Log(gateway string) string { return "meterd." + s.Central + ".log." + gateway }

// Receipts is where central sends a gateway [Receipt]s.
func (s Subjects) Receipts(gateway string) string {
	return "meterd." + s.Central + ".receipt." + gateway
}

// Fetch is where a gateway sends [Fetch] requests.
func (s Subjects) Fetch(gateway string) string { return "meterd." + s.Central + ".fetch." + gateway }

// Inbox starts every subject on which a gateway takes answers.
func (s Subjects) Inbox(gateway string) string { return "meterd." + s.Central + ".inbox." + gateway }

// Questions is where central sends a gateway [Question]s.
func (s Subjects) Questions(gateway string) string { return s.Inbox(gateway) + ".question" }

// Position is a place in one epoch's log. The hash chains every entry up to it, however they were
// batched, so two histories that differ anywhere differ here.
type Position struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash,omitempty"`
}

// After returns the position past the entries. Both ends store these hashes, so an entry's hash never changes:
// withdrawn bytes count only where there are any.
func (p Position) After(entries []billing.Entry) Position {
	if len(entries) == 0 {
		return p
	}
	var sum [sha256.Size]byte
	_, _ = hex.Decode(sum[:16], []byte(p.Hash[:min(len(p.Hash), 32)])) // A malformed hash leads to a position that matches no log.
	var data []byte
	for i := range entries {
		e := &entries[i]
		data = append(data[:0], sum[:16]...)
		data = wire.Text(wire.Text(wire.Text(data, e.Device), e.Tariff.Name), e.Tariff.Currency)
		data = wire.Ints(data, e.Window.Start, e.Window.Length, e.Window.Lap, int64(e.Amount), e.Stamps.First, e.Stamps.Last)
		data = wire.Uints(data, e.ID.Seq, uint64(e.Kind), e.Up, e.Down, e.Billable, e.Heartbeats, uint64(e.Flags))
		if e.Withdrawn() > 0 {
			data = wire.Uints(data, e.WithdrawnUp, e.WithdrawnDown)
		}
		sum = sha256.Sum256(data)
	}
	return Position{entries[len(entries)-1].ID.Seq, hex.EncodeToString(sum[:16])}
}

// Sender says who sends a message.
type Sender struct {
	Gateway string `json:"gateway"`
	Epoch   uint64 `json:"epoch"`
	// Instance is made up with the epoch, and tells apart two data directories that claim one id.
	Instance string `json:"instance"`
	Host     string `json:"host,omitempty"`
	// Base is the sequence number before the epoch's first entry.
	Base uint64 `json:"base,omitempty"`
}

// Message is one item in a gateway's log. Its body is a chunk, a manifest or packed entries, if anything.
type Message struct {
	Sender
	// Attempt changes when the gateway goes back to resend, so that it can ignore receipts from before.
	Attempt uint32 `json:"attempt"`
	// Previous is where the log stood before this message.
	Previous Position `json:"previous"`
	// Mark says that, with this message, every window that ended by then is sent.
	Mark time.Time `json:"mark,omitzero"`
	// Unbilled is the start of the earliest window before the mark that may get usage which the gateway still holds.
	// Only a message with a Mark can raise it or clear it.
	Unbilled time.Time     `json:"unbilled,omitzero"`
	Window   time.Duration `json:"window,omitempty"`
	// Held names the editions that the gateway has. It is nil from a build that hears no [Question].
	Held map[Series]string `json:"held,omitzero"`
	// Pulses says that the gateway calls [Link.Pulse], which earlier builds do not.
	Pulses bool `json:"pulses,omitempty"`
	// Version is that of the gateway's build. Earlier builds give none.
	Version string `json:"version,omitempty"`
	// Evidence is that of the charged and flagged windows among the entries. An earlier central skips it.
	Evidence []byte `json:"evidence,omitempty"`

	Chunk    checkpoint.ChunkID `json:"chunk,omitempty"`
	Snapshot *Snapshot          `json:"snapshot,omitempty"`
	// Takeover asks for the next epoch. It travels in the log, so central sees it after all that the old epoch sent.
	Takeover bool `json:"takeover,omitempty"`
	// Problem says why the gateway has stopped sending entries.
	Problem string `json:"problem,omitempty"`
}

// Snapshot describes a checkpoint at central.
type Snapshot struct {
	ID    string    `json:"id"`
	Epoch uint64    `json:"epoch"`
	Taken time.Time `json:"taken"`
	// End is the last entry that it holds.
	End uint64 `json:"end"`
}

// SnapshotID names a snapshot by its manifest.
func SnapshotID(manifest []byte) string {
	sum := sha256.Sum256(manifest)
	return hex.EncodeToString(sum[:8])
}

// Verdict is central's answer to a message.
type Verdict string

// The verdicts.
const (
	Accepted Verdict = "accepted"
	// Gap asks for everything past the receipt's position again.
	Gap Verdict = "gap"
	// Fenced says that a later epoch has taken over.
	Fenced Verdict = "fenced"
	// Conflict says that another instance holds the epoch, or that the histories differ.
	Conflict Verdict = "conflict"
)

// Receipt tells one instance where central stands.
type Receipt struct {
	Instance string  `json:"instance"`
	Attempt  uint32  `json:"attempt"`
	Verdict  Verdict `json:"verdict"`
	Reason   string  `json:"reason,omitempty"`
	Epoch    uint64  `json:"epoch"`
	// Stored is the end of the unbroken prefix that is safe in central's store.
	Stored Position `json:"stored"`
	Newest Snapshot `json:"newest,omitzero"`
	// Reads is the newest version of message that central takes. It is 0 from one that takes only the first.
	Reads int `json:"reads,omitempty"`
	// Offered names a snapshot that the gateway has offered, and Missing lists its chunks that central lacks.
	Offered string               `json:"offered,omitempty"`
	Missing []checkpoint.ChunkID `json:"missing,omitempty"`
}

// Fetch asks for a manifest, a chunk, some entries or an edition, or brings part of an answer.
// An empty Fetch asks what central holds of the gateway.
type Fetch struct {
	Manifest string             `json:"manifest,omitempty"`
	Chunk    checkpoint.ChunkID `json:"chunk,omitempty"`
	Entries  *Span              `json:"entries,omitempty"`
	Edition  *EditionRequest    `json:"edition,omitempty"`
	Answer   *AnswerPart        `json:"answer,omitempty"`
}

// Span is the entries of one epoch past After, and up to Last.
type Span struct {
	Epoch uint64 `json:"epoch"`
	After uint64 `json:"after"`
	Last  uint64 `json:"last"`
	// Handed is the last entry that the next epoch's gateway was told of. Later entries were imported after the takeover.
	Handed uint64 `json:"handed,omitempty"`
}

// Knows returns the last entry of a log that the snapshot accounts for.
func (s Snapshot) Knows(log Span) uint64 {
	switch {
	case log.Epoch == s.Epoch:
		return min(max(log.After, s.End), log.Last)
	case log.Epoch < s.Epoch:
		// It knows of an earlier epoch's entries, but for those that were imported since.
		return max(log.After, log.Handed)
	}
	return log.After
}

// Holdings answers a Fetch. The body is what was asked for.
type Holdings struct {
	Error string `json:"error,omitempty"`
	// Damaged says that the error comes from damaged data, so asking again will not help.
	Damaged   bool       `json:"damaged,omitempty"`
	Snapshots []Snapshot `json:"snapshots,omitempty"` // oldest first
	Logs      []Span     `json:"logs,omitempty"`
	Mark      time.Time  `json:"mark,omitzero"`
	Edition   *Edition   `json:"edition,omitempty"`
}

// Header is what a message can start with.
type Header interface {
	Message | Receipt | Fetch | Holdings | Question
}

// Encode writes the version, the header as JSON, the body, and a checksum.
func Encode[H Header](header H, body []byte) []byte { return encode(firstVersion, header, body) }

func encode[H Header](version byte, header H, body []byte) []byte {
	encoded, _ := json.Marshal(header) // Headers hold nothing that JSON refuses.
	data := append(wire.Text([]byte{version}, encoded), body...)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

// Decode undoes [Encode].
func Decode[H Header](data []byte) (header H, body []byte, _ error) {
	switch end := len(data) - 4; {
	case len(data) > MaxMessage:
		return header, nil, fmt.Errorf("oversized: %d bytes, and the limit is %d", len(data), MaxMessage)
	case end > 0 && (data[0] < firstVersion || data[0] > Version):
		return header, nil, fmt.Errorf("unknown version %d; this build reads up to %d", data[0], Version)
	case end <= 0 || crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]):
		return header, nil, errors.New("damaged: it fails its checksum")
	}
	r := wire.Read(data[1 : len(data)-4])
	if err := json.Unmarshal(r.Bytes(), &header); err != nil {
		return header, nil, fmt.Errorf("damaged: %w", err)
	}
	return header, r.Rest(), nil
}
