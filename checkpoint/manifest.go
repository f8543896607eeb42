package checkpoint

import (
	"fmt"
	"slices"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

const (
	maxSegments = 16
	// mergeAbove is low because a snapshot sends each new segment, and the same busy keys are in all of them.
	mergeAbove = 6
	// maxStaleFactor bounds the stored records, as a multiple of the live ones.
	maxStaleFactor = 3
)

type manifest struct {
	Format int    `json:"format"`
	Number uint64 `json:"number"`
	// Journal is the last batch that the checkpoint holds.
	Journal  uint64    `json:"journal"`
	Meta     rows.Meta `json:"meta"`
	Segments []segment `json:"segments"` // oldest first
}

func (m *manifest) check() error {
	switch {
	case m.Format > format:
		return fmt.Errorf("%w: format %d, and this build reads up to %d", ErrNewer, m.Format, format)
	case m.Format < 1:
		return kv.Damaged("the manifest names no format")
	case len(m.Segments) > maxSegments:
		return kv.Damaged(fmt.Sprintf("the manifest lists %d segments, and the limit is %d", len(m.Segments), maxSegments))
	}
	return nil
}

func (m *manifest) chunks() (ids []ChunkID) {
	for _, s := range m.Segments {
		ids = append(ids, s.Chunks...)
	}
	return ids
}

func (m *manifest) snapshot(get chunkSource) *state.Snapshot {
	return &state.Snapshot{Meta: m.Meta, Full: true, Records: rows.Unexpired(merged(m.Segments, get, false), m.Meta)}
}

func merged(segments []segment, get chunkSource, keepDeletions bool) rows.Records {
	streams := make([]rows.Records, len(segments))
	for i, s := range segments {
		streams[i] = s.records(get)
	}
	return rows.Merge(streams, keepDeletions)
}

// add writes records as the newest segment.
func (m *manifest) add(records rows.Records, put chunkSink) error {
	s, err := writeSegment(records, put)
	if s.Records > 0 {
		m.Segments = append(slices.Clip(m.Segments), s)
	}
	return err
}

// compact merges segments when they are many or mostly stale.
func (m *manifest) compact(live int, get chunkSource, put chunkSink) error {
	stored := 0
	for _, s := range m.Segments {
		stored += s.Records
	}
	var records rows.Records
	switch {
	case len(m.Segments) > 1 && stored > maxStaleFactor*live:
		records = m.snapshot(get).Records
		m.Segments = nil
	case len(m.Segments) > mergeAbove:
		spared := m.spared()
		m.Segments, records = m.Segments[:spared], merged(m.Segments[spared:], get, spared > 0)
	default:
		return nil
	}
	return m.add(records, put)
}

// spared counts the old segments that a merge leaves alone, since central already has their chunks.
// The newer half is merged, and with it each one before that is no larger than what is merged so far.
func (m *manifest) spared() int {
	count, merging := len(m.Segments), 0
	for count > mergeAbove/2 || count > 0 && m.Segments[count-1].Records <= merging {
		count--
		merging += m.Segments[count].Records
	}
	return count
}
