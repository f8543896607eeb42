package checkpoint

import (
	"encoding/json"
	"errors"

	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/state"
)

// Image is a checkpoint that can travel: a manifest, and a way to fetch its chunks.
type Image struct {
	manifest manifest
	get      chunkSource
	release  func()
}

// Pin returns the last checkpoint, and keeps its chunks until the image is released.
func (s *Store) Pin() (*Image, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.manifest.Number == 0 {
		return nil, errors.New("there is no checkpoint yet")
	}
	image := &Image{manifest: s.manifest, get: s.chunk}
	image.release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.pinned, image)
	}
	s.pinned[image] = true
	return image, nil
}

// NewImage puts an image together from what [Image.Manifest] gave and a source of chunks.
func NewImage(encodedManifest []byte, chunk func(ChunkID) ([]byte, error)) (*Image, error) {
	image := &Image{get: chunk, release: func() {}}
	if err := json.Unmarshal(encodedManifest, &image.manifest); err != nil {
		return nil, kv.Damaged("manifest: " + err.Error())
	}
	if err := image.manifest.check(); err != nil {
		return nil, err
	}
	return image, nil
}

// Release lets go of what the image holds.
func (i *Image) Release() { i.release() }

// Manifest returns the encoded manifest.
func (i *Image) Manifest() ([]byte, error) { return json.Marshal(i.manifest) }

// Chunks lists the image's chunks.
func (i *Image) Chunks() []ChunkID { return i.manifest.chunks() }

// Chunk returns one chunk, checked against its hash.
func (i *Image) Chunk(id ChunkID) ([]byte, error) { return checkedChunk(id, i.get) }

// Snapshot returns the state, for keyed.Start.
func (i *Image) Snapshot() *state.Snapshot { return i.manifest.snapshot(i.get) }

// Install makes the image the first checkpoint of an empty store. If it fails, the store is still empty.
func (s *Store) Install(image *Image) error {
	if !s.empty() {
		return errors.New("install checkpoint: the store holds data")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.db.Batch()
	for _, id := range image.Chunks() {
		chunk, err := image.Chunk(id)
		if err != nil {
			return err
		}
		batch.Put(chunkKey(id), chunk)
	}
	if err := batch.Flush(); err != nil {
		return err
	}
	next := image.manifest
	next.Number, next.Journal = 1, 0
	return s.switchTo(next)
}
