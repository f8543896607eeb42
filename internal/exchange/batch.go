package exchange

import (
	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books/entrypack"
)

// ExportKind is the kind of archive that carries a gateway's unsent messages by hand.
const ExportKind = "export"

// headerRoom is what a message keeps for its header, apart from evidence.
const headerRoom = 4 << 10

// Pack encodes as many of the entries, from the first, as fit in one message.
func Pack(entries []billing.Entry) (body []byte, packed []billing.Entry) {
	if len(entries) == 0 {
		return nil, nil
	}
	entries = entrypack.Fitting(entries)
	for {
		body = entrypack.Encode(entries)
		if len(body) <= MaxMessage-headerRoom || len(entries) == 1 {
			return body, entries
		}
		entries = entries[:len(entries)/2]
	}
}

// EncodeBatch is [Encode] for a body from [Pack].
func EncodeBatch[H Message | Holdings](header H, body []byte) []byte {
	if entrypack.Withdraws(body) {
		return encode(Withdrawing, header, body)
	}
	return Encode(header, body)
}

// Unpack undoes [Pack].
func Unpack(body []byte) ([]billing.Entry, error) {
	if len(body) == 0 {
		return nil, nil
	}
	return entrypack.DecodeUpTo(body, BatchEntries)
}
