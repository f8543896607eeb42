package accounts

import (
	"context"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/invoice"
)

// Version is one catalog that was applied.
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
}

// The files of a version.
const (
	encodedFile = "encoded"
	tomlFile    = "toml"
	sheetFile   = "sheet"
)

func versionFile(number int, kind string) string { return fmt.Sprintf("catalog/%d/%s", number, kind) }

// Versions lists them all, oldest first. The caller must not change them.
func (a *Accounts) Versions() []Version { return a.current().versions }

// Catalog returns the newest catalog, or nil before the first.
func (a *Accounts) Catalog() *catalog.Catalog { return a.current().catalog }

// Source returns a version's TOML file or its spreadsheet, as it was applied. Number 0 is the newest.
func (a *Accounts) Source(number int64, sheet bool) (Version, *File, error) {
	s := a.current()
	switch {
	case s.catalog == nil:
		return Version{}, nil, errNoCatalog
	case number == 0:
		number = int64(s.version())
	case number < 0 || number > int64(s.version()):
		return Version{}, nil, fmt.Errorf("%w: there is no catalog version %d; the newest is %d", books.ErrNotFound, number, s.version())
	}
	version, kind := s.versions[number-1], tomlFile
	if sheet && !version.HasSheet {
		return version, nil, fmt.Errorf("%w: catalog version %d has no spreadsheet", books.ErrNotFound, number)
	} else if sheet {
		kind = sheetFile
	}
	file, err := a.getFile(versionFile(version.Number, kind))
	return version, file, err
}

func (a *Accounts) readCatalog(number int) (*catalog.Catalog, error) {
	file, err := a.getFile(versionFile(number, encodedFile))
	if err != nil {
		return nil, err
	}
	encoded, err := io.ReadAll(file.Reader())
	if err != nil {
		return nil, err
	}
	return catalog.Decode(encoded)
}

// catalogOf returns a version's catalog, and nil for version 0.
func (a *Accounts) catalogOf(s *state, number int) (*catalog.Catalog, error) {
	if number == 0 {
		return nil, nil
	}
	if number == s.version() {
		return s.catalog, nil
	}
	if c, held := a.older.Get(number); held {
		return c, nil
	}
	c, err := a.readCatalog(number)
	if err == nil {
		a.older.Add(number, c)
	}
	return c, err
}

// CatalogVersion returns the catalog of a version, or nil for 0.
func (a *Accounts) CatalogVersion(number int) (*catalog.Catalog, error) {
	return a.catalogOf(a.current(), number)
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

// setCatalog follows a change of versions.
func (s *state) setCatalog(newest *catalog.Catalog) {
	version := s.versions[len(s.versions)-1]
	s.catalog = newest
	s.offer = &Offer{version.Number, version.Hash, newest}
}

// Offer returns what gateways should have, or nil while there is nothing that may be sent.
// The channel is closed when an apply may have changed the answer, and at other times too.
func (a *Accounts) Offer() (*Offer, <-chan struct{}) {
	s := a.current()
	if s.catalog == nil || len(a.foreign(s)) > 0 {
		return nil, s.replaced
	}
	return s.offer, s.replaced
}

// VersionOf returns the newest version with a hash, or 0 if there is none.
func (a *Accounts) VersionOf(hash string) int { return a.current().versionOf(hash) }

func (s *state) versionOf(hash string) int {
	for _, version := range slices.Backward(s.versions) {
		if version.Hash == hash {
			return version.Number
		}
	}
	return 0
}

// foreign returns the hashes of the catalogs that gateways have and central lacks, by gateway.
func (a *Accounts) foreign(s *state) map[string]string {
	hashes := a.fleet.CatalogHashes()
	maps.DeleteFunc(hashes, func(_, hash string) bool { return s.versionOf(hash) > 0 || slices.Contains(s.overruled, hash) })
	return hashes
}

// outdated returns an error while central's newest catalog may not be the newest, as after a restore.
func (a *Accounts) outdated(s *state) error {
	if gateways := slices.Sorted(maps.Keys(a.foreign(s))); len(gateways) > 0 {
		return outdatedError(someOf(gateways))
	}
	return nil
}

// outdatedError names the gateways whose catalog central lacks.
type outdatedError string

func (gateways outdatedError) Error() string {
	return "central lacks the catalog on " + string(gateways) + ", so it sends, settles and closes nothing until the next meterd catalog apply"
}

func (outdatedError) Unwrap() error { return books.ErrRefused }

// someOf lists the first few gateways.
func someOf(gateways []string) string {
	const shown = 10
	if len(gateways) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(gateways[:shown], ", "), len(gateways)-shown)
	}
	return strings.Join(gateways, ", ")
}

// Application asks for a new version.
type Application struct {
	TOML, Sheet      File
	By               string
	DryRun, Backdate bool
}

// Outcome is what came of an application.
type Outcome int

// The outcomes.
const (
	Applied Outcome = iota + 1
	Unchanged
	NeedsBackdate
)

// Verdict answers an application. Its version has a number only if it is stored.
type Verdict struct {
	Outcome     Outcome
	Version     Version
	Differences []invoice.Difference
}

// Apply stores a catalog as the newest version. Settling follows by itself.
func (a *Accounts) Apply(ctx context.Context, application *Application) (verdict Verdict, _ error) {
	// Reading is inside the lock too, so that only one draft is in memory at a time.
	err := a.exclusively(ctx, func() (err error) {
		verdict, err = a.apply(ctx, application)
		return err
	})
	a.Hurry()
	return verdict, err
}

// read returns the catalog, its version without a number, and its encoding.
func (application *Application) read() (_ *catalog.Catalog, version Version, encoded *File, _ error) {
	// A draft beside the catalog in force sets central's peak memory. Neither has many pointers, so collecting often costs little.
	const tightGCPercent = 5
	defer debug.FreeOSMemory()
	defer debug.SetGCPercent(debug.SetGCPercent(tightGCPercent))
	debug.FreeOSMemory()

	version = Version{At: time.Now().UTC(), By: application.By}
	c, _, err := catalog.Read(catalog.Files{Name: "catalog", TOML: application.TOML.Reader(), OpenSheet: func(string) (io.ReadCloser, error) {
		version.HasSheet = true
		return io.NopCloser(application.Sheet.Reader()), nil
	}})
	if err != nil {
		return nil, version, nil, err
	}
	debug.FreeOSMemory()
	whole := c.Encode()
	version.Hash, version.Zone, version.Size = catalog.Hash(whole), c.Zone().String(), c.Size()
	encoded = &File{}
	_, err = encoded.Write(whole)
	return c, version, encoded, err
}

func (a *Accounts) apply(ctx context.Context, application *Application) (Verdict, error) {
	a.older.Purge() // The cache makes room for the draft.
	next, version, encoded, err := application.read()
	if err != nil {
		return Verdict{}, err
	}
	s := a.current()
	if s.catalog != nil && s.versionOf(version.Hash) == s.version() {
		if !application.DryRun {
			err = a.overrule(s)
		}
		return Verdict{Outcome: Unchanged, Version: s.versions[s.version()-1]}, err
	}
	// Settling finds the gateways' credits, which the comparison must count.
	if a.outdated(s) == nil && len(a.fleet.Unheard()) == 0 {
		if err := a.settle(ctx); err != nil {
			return Verdict{}, err
		}
	}
	verdict := Verdict{Outcome: Applied, Version: version}
	verdict.Differences, verdict.Version.Backdated, err = a.compare(ctx, a.current(), next)
	if err != nil {
		return Verdict{}, err
	}
	if verdict.Version.Backdated && !application.Backdate {
		verdict.Outcome = NeedsBackdate
	}
	if application.DryRun || verdict.Outcome != Applied {
		return verdict, nil
	}
	verdict.Version.Number = s.version() + 1
	return verdict, a.keep(verdict.Version, next, map[string]*File{encodedFile: encoded, tomlFile: &application.TOML, sheetFile: &application.Sheet})
}

// keep stores a version's files, and then the record that makes them count.
func (a *Accounts) keep(version Version, next *catalog.Catalog, files map[string]*File) error {
	for _, kind := range slices.Sorted(maps.Keys(files)) {
		if err := a.putFile(versionFile(version.Number, kind), files[kind]); err != nil {
			return err
		}
	}
	if err := a.records.versions.Put(func(v Version) string { return recordName(v.Number) }, version); err != nil {
		return err
	}
	a.logger.Info("applied a catalog", "version", version.Number, "by", version.By, "hash", version.Hash, "backdated", version.Backdated)
	if s := a.current(); s.catalog != nil {
		a.older.Add(s.version(), s.catalog) // The next pass compares the two.
	}
	return a.overrule(a.publish(func(s *state) {
		s.versions = append(slices.Clip(s.versions), version)
		s.setCatalog(next)
	}))
}

// overrule lets the newest version replace the catalogs that gateways have now and central lacks.
func (a *Accounts) overrule(s *state) error {
	foreign := slices.Compact(slices.Sorted(maps.Values(a.foreign(s))))
	if len(foreign) == 0 {
		return nil
	}
	overruled := slices.Concat(s.overruled, foreign)
	if err := a.records.overruled.Put(overruled); err != nil {
		return err
	}
	a.publish(func(s *state) { s.overruled = overruled })
	return nil
}
