package catalogs

import (
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Application asks for a new version.
type Application struct {
	TOML, Sheet      files.File
	By               string
	DryRun, Backdate bool
	// IfVersion, if set, is the version that it is meant to replace.
	IfVersion *int64
}

// Draft is a catalog that is not stored yet. Its version has no number until it is.
type Draft struct {
	Version
	Catalog *catalog.Catalog
	files   map[string]*files.File
}

// Read checks an application's files.
func (h History) Read(application *Application) (*Draft, error) {
	h.older.Purge() // The cache makes room for the draft.
	// A draft beside the catalog in force sets central's peak memory. Neither has many pointers, so collecting often costs little.
	const tightGCPercent = 5
	defer debug.FreeOSMemory()
	defer debug.SetGCPercent(debug.SetGCPercent(tightGCPercent))
	debug.FreeOSMemory()

	version := Version{At: time.Now().UTC(), By: application.By, HasShares: true}
	c, _, err := catalog.Read(catalog.Files{Name: "catalog", TOML: application.TOML.Reader(), OpenSheet: func(string) (io.ReadCloser, error) {
		version.HasSheet = true
		return io.NopCloser(application.Sheet.Reader()), nil
	}})
	if err != nil {
		return nil, err
	}
	debug.FreeOSMemory()
	whole := c.Encode()
	version.Hash, version.Zone, version.Size = catalog.Hash(whole), c.Zone().String(), c.Size()
	encoded := &files.File{}
	_, err = encoded.Write(whole)
	return &Draft{version, c, map[string]*files.File{encodedFile: encoded, tomlFile: &application.TOML, sheetFile: &application.Sheet}}, err
}

// Keep stores a draft's files, and then the record that makes them the newest version.
func (h History) Keep(d *Draft) (History, error) {
	d.Number = h.Version() + 1
	for _, kind := range slices.Sorted(maps.Keys(d.files)) {
		if err := files.Put(h.db, versionFile(d.Number, kind), d.files[kind]); err != nil {
			return h, err
		}
	}
	if err := versionsIn(h.db).Put(func(v Version) string { return fmt.Sprintf("%012d", v.Number) }, d.Version); err != nil {
		return h, err
	}
	if h.Catalog != nil && d.Edit == nil {
		h.older.Add(h.Version(), h.Catalog) // The next pass of settling compares the two.
	}
	// Only the newest history is added to, and older ones never look past their own end.
	h.Versions = append(h.Versions, d.Version)
	return h.withNewest(d.Catalog), nil
}

// Overrule lets the newest version replace the catalogs that gateways have now and central lacks.
func (h History) Overrule() (History, error) {
	foreign := slices.Compact(slices.Sorted(maps.Values(h.foreign())))
	if len(foreign) == 0 {
		return h, nil
	}
	h.overruled = slices.Concat(h.overruled, foreign)
	return h, overruledIn(h.db).Put(h.overruled)
}
