// Package catalogs keeps the versions of central's catalog, and says which one gateways should have.
package catalogs

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/storage/kv"
)

// ErrNone refuses what needs a catalog, before the first.
var ErrNone = fmt.Errorf("%w: central has no catalog; give it one with meterd catalog apply", books.ErrRefused)

// History is the versions at one moment. It never changes: storing one more gives a new history.
type History struct {
	// Versions are oldest first.
	Versions []Version
	// Catalog is the newest version's, or nil before the first.
	Catalog *catalog.Catalog
	offer   *Offer
	// overruled holds the hashes of gateways' catalogs that central lacks, and that an apply has replaced.
	overruled []string

	db   *kv.DB
	held func() map[string]string
	// older holds catalogs of closed months. Each may take tens of megabytes.
	older *lru.Cache[int, *catalog.Catalog]
}

func versionsIn(db *kv.DB) kv.Table[Version]    { return kv.NewTable[Version](db, "books/version/") }
func overruledIn(db *kv.DB) kv.Record[[]string] { return kv.NewRecord[[]string](db, "books/overruled") }

// Open reads the versions in db. held gives the hash of the catalog that each gateway last said it has.
func Open(db *kv.DB, held func() map[string]string) (h History, err error) {
	h.db, h.held = db, held
	h.older, _ = lru.New[int, *catalog.Catalog](2) // New fails only on a size below 1.
	if h.overruled, err = overruledIn(db).Get(); err != nil {
		return h, err
	}
	if h.Versions, err = versionsIn(db).All(); err != nil || len(h.Versions) == 0 {
		return h, err
	}
	newest, err := h.readCatalog(h.Version())
	return h.withNewest(newest), err
}

func (h History) withNewest(c *catalog.Catalog) History {
	h.Catalog, h.offer = c, &Offer{h.Version(), h.Newest().Hash, c}
	return h
}

// Version is the newest catalog's number, or 0 before the first.
func (h History) Version() int { return len(h.Versions) }

// Newest is the last version. There must be one.
func (h History) Newest() Version { return h.Versions[h.Version()-1] }

// Forget frees the memory of an older version's catalog, until it is next needed.
func (h History) Forget(number int) { h.older.Remove(number) }

// Version is one catalog that was applied, or that an edit made.
type Version struct {
	// Number counts from 1.
	Number    int          `json:"number"`
	At        time.Time    `json:"at"`
	By        string       `json:"by"`
	Hash      string       `json:"hash"`
	Zone      string       `json:"zone"`
	Size      catalog.Size `json:"size"`
	HasSheet  bool         `json:"has_sheet,omitempty"`
	Backdated bool         `json:"backdated,omitempty"`
	// HasShares is false if its file was read before fees followed the contract.
	HasShares bool `json:"has_shares,omitempty"`
	// Edit is how it differs from the version before. Only a version without one has files.
	Edit *catalog.Edit `json:"edit,omitempty"`
}

// The files of a version.
const (
	encodedFile = "encoded"
	tomlFile    = "toml"
	sheetFile   = "sheet"
)

func versionFile(number int, kind string) string { return fmt.Sprintf("catalog/%d/%s", number, kind) }

func (h History) readCatalog(number int) (*catalog.Catalog, error) {
	applied, edits := h.origin(number)
	file, err := files.Get(h.db, versionFile(applied.Number, encodedFile))
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(file.Reader())
	if err != nil {
		return nil, err
	}
	c, err := catalog.Decode(encoded)
	if err != nil {
		return nil, err
	}
	return c.With(edits...), nil
}

// CatalogOf returns a version's catalog, and nil for version 0.
func (h History) CatalogOf(number int) (*catalog.Catalog, error) {
	if number == 0 {
		return nil, nil
	}
	if number == h.Version() {
		return h.Catalog, nil
	}
	if c, held := h.older.Get(number); held {
		return c, nil
	}
	c, err := h.readCatalog(number)
	if err == nil {
		h.older.Add(number, c)
	}
	return c, err
}

// Offer is the newest catalog as gateways get it.
type Offer struct {
	Version int
	// Hash is the whole catalog's.
	Hash    string
	catalog *catalog.Catalog
}

// Part returns the encoding of [catalog.Catalog.ForGateways]. It is made anew at each call.
func (o *Offer) Part() []byte { return o.catalog.ForGateways().Encode() }

// Offer returns what gateways should have, or nil while there is nothing that may be sent.
func (h History) Offer() *Offer {
	if len(h.foreign()) > 0 {
		return nil
	}
	return h.offer
}

// VersionOf returns the newest version with a hash, or 0 if there is none.
func (h History) VersionOf(hash string) int {
	for _, version := range slices.Backward(h.Versions) {
		if version.Hash == hash {
			return version.Number
		}
	}
	return 0
}

// foreign returns the hashes of the catalogs that gateways have and central lacks, by gateway.
func (h History) foreign() map[string]string {
	hashes := h.held()
	maps.DeleteFunc(hashes, func(_, hash string) bool { return h.VersionOf(hash) > 0 || slices.Contains(h.overruled, hash) })
	return hashes
}

// Outdated returns an error while central's newest catalog may not be the newest, as after a restore.
func (h History) Outdated() error {
	if gateways := slices.Sorted(maps.Keys(h.foreign())); len(gateways) > 0 {
		return OutdatedError(books.SomeOf(gateways))
	}
	return nil
}

// OutdatedError names the gateways whose catalog central lacks.
type OutdatedError string

func (gateways OutdatedError) Error() string {
	return "central lacks the catalog on " + string(gateways) + ", so it sends, settles and closes nothing until the next meterd catalog apply"
}

func (OutdatedError) Unwrap() error { return books.ErrRefused }
