package exchange

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"github.com/meterd/meterd/internal/storage/wire"
)

// Series is something that central gives every gateway a copy of.
type Series string

// The series.
const (
	// Catalogs are the part of the catalog that prices usage. Each is named by the whole catalog's hash.
	Catalogs Series = "catalog"
	// Devices are the credentials that central has issued for every gateway's listener.
	Devices Series = "devices"
)

// AllSeries lists them.
var AllSeries = []Series{Catalogs, Devices}

// A piece's size before compression. Between these, its content says where it ends.
const (
	minPiece = 32 << 10
	maxPiece = 256 << 10
	// cutBits gives a cut for every 32 KiB past the least size, on average.
	cutBits = 15
)

// Edition is one state of a series.
type Edition struct {
	Name   string    `json:"name"`
	Pieces []PieceID `json:"pieces"`
}

// PieceID is the hash of a piece before compression.
type PieceID string

// IdentifyPiece hashes a piece, or anything else that is named by its content.
func IdentifyPiece(data []byte) PieceID {
	sum := sha256.Sum256(data)
	return PieceID(hex.EncodeToString(sum[:16]))
}

// Expand returns a compressed piece's content, if the id is its own.
func (id PieceID) Expand(compressed []byte) ([]byte, error) {
	data, err := wire.Expand(compressed)
	if err != nil || IdentifyPiece(data) != id {
		return nil, errors.New("a piece does not match its hash")
	}
	return data, nil
}

// EditionRequest asks for a series' newest edition, or for one piece of that.
type EditionRequest struct {
	Series Series `json:"series"`
	// Held names the edition that the gateway has.
	Held  string  `json:"held,omitempty"`
	Piece PieceID `json:"piece,omitempty"`
}

// FetchEdition returns the edition that should replace the held one, or nil.
func FetchEdition(ctx context.Context, link Link, series Series, held string) (*Edition, error) {
	holdings, _, err := Call(ctx, link, Fetch{Edition: &EditionRequest{Series: series, Held: held}}, nil, minPiece)
	return holdings.Edition, err
}

// FetchPiece returns a piece of the newest edition, compressed.
func FetchPiece(ctx context.Context, link Link, series Series, id PieceID) ([]byte, error) {
	_, compressed, err := Call(ctx, link, Fetch{Edition: &EditionRequest{Series: series, Piece: id}}, nil, maxPiece)
	return compressed, err
}

// Publication is an edition with its pieces, compressed.
type Publication struct {
	Edition
	Compressed map[PieceID][]byte
}

// Publish cuts content into pieces. A small change to it changes few of them,
// so a gateway on a metered link fetches little more than what is new.
func Publish(name string, content []byte) *Publication {
	p := &Publication{Edition{Name: name}, map[PieceID][]byte{}}
	for len(content) > 0 {
		piece := content[:firstCut(content)]
		id := IdentifyPiece(piece)
		p.Pieces = append(p.Pieces, id)
		p.Compressed[id] = wire.Compress(piece)
		content = content[len(piece):]
	}
	return p
}

// firstCut goes by a rolling hash of the last 64 bytes, so that cuts move with the content when bytes are added before them.
func firstCut(content []byte) int {
	end := min(len(content), maxPiece)
	var rolling uint64
	for i := minPiece - 64; i < end; i++ {
		rolling = rolling<<1 + scatter(content[i])
		if i >= minPiece && rolling>>(64-cutBits) == 0 {
			return i
		}
	}
	return end
}

// scatter gives each byte a number that looks random.
func scatter(b byte) uint64 {
	x := (uint64(b) + 1) * 0x9e3779b97f4a7c15
	return (x ^ x>>29) * 0xbf58476d1ce4e5b9
}
