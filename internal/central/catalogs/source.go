package catalogs

import (
	"fmt"
	"io"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/files"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Source returns a version's TOML file or its spreadsheet: the last that was applied, with any edits since. Number 0 is the newest.
// A file that would mean something else today gains the keys that keep its meaning.
func (h History) Source(number int64, sheet bool) (Version, *files.File, error) {
	switch {
	case h.Catalog == nil:
		return Version{}, nil, ErrNone
	case number == 0:
		number = int64(h.Version())
	case number < 0 || number > int64(h.Version()):
		return Version{}, nil, fmt.Errorf("%w: there is no catalog version %d; the newest is %d", books.ErrNotFound, number, h.Version())
	}
	version, source := h.Versions[number-1], h.toml
	if sheet && !version.HasSheet {
		return version, nil, fmt.Errorf("%w: catalog version %d has no spreadsheet", books.ErrNotFound, number)
	} else if sheet {
		source = h.sheet
	}
	file, err := source(version.Number)
	return version, file, err
}

func (h History) toml(number int) (*files.File, error) {
	applied, edits := h.origin(number)
	file, err := files.Get(h.db, versionFile(applied.Number, tomlFile))
	if err == nil && !applied.HasShares {
		file, err = files.Build(func(out io.Writer) error { return catalog.SpellOut(out, file.Reader()) })
	}
	if err != nil || len(edits) == 0 {
		return file, err
	}
	c, err := h.CatalogOf(number)
	if err != nil {
		return nil, err
	}
	return files.Build(func(out io.Writer) error { return c.RewriteTOML(out, file.Reader(), edits) })
}

func (h History) sheet(number int) (*files.File, error) {
	applied, edits := h.origin(number)
	file, err := files.Get(h.db, versionFile(applied.Number, sheetFile))
	if err != nil || len(catalog.MovedDevices(edits)) == 0 {
		return file, err
	}
	toml, err := h.toml(applied.Number)
	if err != nil {
		return nil, err
	}
	return files.Build(func(out io.Writer) error { return catalog.RewriteSheet(out, toml.Reader(), file.Reader, edits) })
}
