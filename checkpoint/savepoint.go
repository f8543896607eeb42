package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"strings"

	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/state"
)

const savepointKind = "savepoint"

// The names of a savepoint's parts.
const (
	chunkPart      = "chunk/"
	attachmentPart = "attachment/"
	manifestPart   = "manifest"
)

// Attachment is a record of the job's own that travels with a savepoint, such as a sink's output.
// Its data may take up to 16 MiB.
type Attachment struct {
	Name string
	Data []byte
}

// WriteSavepoint writes a full snapshot, and any attachments, as one file.
func WriteSavepoint(out io.Writer, snapshot *state.Snapshot, attachments iter.Seq2[Attachment, error]) error {
	if !snapshot.Full {
		return errors.New("a savepoint needs a full snapshot")
	}
	if rows.Unaligned(snapshot.Meta) {
		return errors.New("a savepoint needs an aligned checkpoint, as keyed.Task.Checkpoint takes")
	}
	w := archive.NewWriter(out, savepointKind)
	m := manifest{Format: format, Number: 1, Meta: snapshot.Meta}
	if err := m.add(snapshot.Records, func(id ChunkID, chunk []byte) error { return w.Add(chunkPart+string(id), chunk) }); err != nil {
		return err
	}
	if attachments != nil {
		for a, err := range attachments {
			if err == nil {
				err = w.Add(attachmentPart+a.Name, a.Data)
			}
			if err != nil {
				return err
			}
		}
	}
	encoded, err := json.Marshal(m)
	if err != nil {
		return err
	}
	if err := w.Add(manifestPart, encoded); err != nil {
		return err
	}
	return w.Close()
}

// Savepoint is an open savepoint file. Releasing its image closes it.
type Savepoint struct {
	*Image
	file *os.File
}

// OpenSavepoint reads the whole file once, so that a damaged one is refused before anything is done with it.
func OpenSavepoint(path string) (*Savepoint, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	image, err := indexSavepoint(file)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("savepoint %s: %w", path, err), file.Close())
	}
	image.release = func() { _ = file.Close() } // It was only read.
	return &Savepoint{image, file}, nil
}

func parts(file *os.File) iter.Seq2[archive.Part, error] {
	return archive.Read(io.NewSectionReader(file, 0, math.MaxInt64), savepointKind)
}

func indexSavepoint(file *os.File) (*Image, error) {
	chunks := map[ChunkID]*io.SectionReader{}
	var encoded []byte
	for part, err := range parts(file) {
		if err != nil {
			return nil, err
		}
		if id, ok := strings.CutPrefix(part.Name, chunkPart); ok {
			chunks[ChunkID(id)] = io.NewSectionReader(file, part.Offset, int64(len(part.Data)))
		} else if part.Name == manifestPart {
			encoded = part.Data
		}
	}
	return NewImage(encoded, func(id ChunkID) ([]byte, error) {
		section := chunks[id]
		if section == nil {
			return nil, kv.Damaged(fmt.Sprintf("chunk %s is missing", id))
		}
		chunk := make([]byte, section.Size())
		_, err := section.ReadAt(chunk, 0)
		return chunk, err
	})
}

// Attachments yields the attachments in the order they were written.
func (s *Savepoint) Attachments() iter.Seq2[Attachment, error] {
	return func(yield func(Attachment, error) bool) {
		for part, err := range parts(s.file) {
			name, attached := strings.CutPrefix(part.Name, attachmentPart)
			if (attached || err != nil) && !yield(Attachment{name, part.Data}, err) {
				return
			}
		}
	}
}
