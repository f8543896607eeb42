package catalogs

import (
	"fmt"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
)

// Edit drafts the version that an edit makes of the newest. It has no files: its record holds the edit.
func (h History) Edit(edit *catalog.Edit, by string) (*Draft, error) {
	c, version := h.Catalog.With(edit), h.Newest()
	if c.Size().Assignments > catalog.MaxAssignments {
		return nil, fmt.Errorf("%w: a catalog holds at most %d assignments", books.ErrRefused, catalog.MaxAssignments)
	}
	version = Version{At: time.Now().UTC(), By: by, Hash: catalog.Hash(c.Encode()), Zone: version.Zone, Size: c.Size(), HasSheet: version.HasSheet, Edit: edit}
	return &Draft{Version: version, Catalog: c}, nil
}

// EditsSince returns the edits that have made the newest version of an earlier one. It reports false if a file was applied in between.
func (h History) EditsSince(number int) (_ []*catalog.Edit, onlyEdits bool) {
	edits := editsOf(h.Versions[number:])
	return edits, !slices.Contains(edits, nil)
}

// Undone says what a catalog would take back: the edits that still hold, and the customers that it lacks.
func (h History) Undone(next *catalog.Catalog) []string {
	if h.Catalog == nil {
		return nil
	}
	return h.Catalog.Undone(next, editsOf(h.Versions))
}

// origin returns the last version up to a number that was applied as a file, and the edits from there to that number.
func (h History) origin(number int) (Version, []*catalog.Edit) {
	applied := number
	for h.Versions[applied-1].Edit != nil {
		applied--
	}
	return h.Versions[applied-1], editsOf(h.Versions[applied:number])
}

func editsOf(versions []Version) []*catalog.Edit {
	edits := make([]*catalog.Edit, len(versions))
	for i := range versions {
		edits[i] = versions[i].Edit
	}
	return edits
}
