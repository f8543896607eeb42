package broker

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/minio/highwayhash"
	"github.com/nats-io/nats-server/v2/server"
)

// JetStream keeps a stream in numbered blocks. A block is a run of records, each of which is:
// its length (4), sequence (8), time (8), the subject's length (2), the subject,
// the headers' length (4) if it has any, the headers and payload, and a checksum (8).
const (
	recordHead    = 22
	recordSum     = 8
	hasHeaders    = 1 << 31 // in the length
	isErased      = 1 << 63 // in the sequence
	isTombstone   = 1 << 62 // in the sequence
	longestRecord = 2 << 20 // The broker takes no message over 1 MiB.
)

// wound is a stretch of a block that fails its checksum.
type wound struct {
	stream, file string
	bytes        int
	// after and before are the sequences of the nearest whole messages in the block, or 0 where there is none.
	after, before uint64
}

// cost says what the wound lost, given that the gateway has every message up to acknowledged. It is empty for nothing.
func (w wound) cost(acknowledged uint64) string {
	switch safe := max(w.after, acknowledged); {
	case w.stream == heldStream:
		return fmt.Sprintf("%d bytes of messages at QoS 2 were damaged, and any that awaited their release are lost", w.bytes)
	case w.stream != queueStream: // A lost session is reported when its client connects.
		return ""
	case w.before != 0 && w.before <= safe+1:
		return ""
	case w.before != 0:
		return fmt.Sprintf("%d bytes of %s were damaged, and up to %d queued heartbeats are lost", w.bytes, w.file, w.before-safe-1)
	}
	return fmt.Sprintf("the last %d bytes of %s were damaged or cut short, and any heartbeats in them are lost", w.bytes, w.file)
}

// salvage cuts the damaged records out of a stopped broker's streams, and tells found of each before it does.
// nats-server would silently drop the rest of the block as well, or stall at the damage.
func salvage(brokerDir string, found func(wound)) error {
	streams := filepath.Join(brokerDir, "jetstream", "$G", "streams")
	blocks, err := fs.Glob(os.DirFS(streams), "*/msgs/*.blk")
	for _, block := range blocks {
		stream, _, _ := strings.Cut(block, "/")
		err = cmp.Or(err, salvageBlock(filepath.Join(streams, block), stream, found))
	}
	consumers, globErr := fs.Glob(os.DirFS(streams), "*/obs/*")
	for _, consumer := range consumers {
		stream, _, _ := strings.Cut(consumer, "/")
		err = cmp.Or(err, discardIfDamaged(filepath.Join(streams, consumer), stream))
	}
	return cmp.Or(err, globErr)
}

// checksum is JetStream's, which is keyed by the name of what it covers.
func checksum(name string) hash.Hash64 {
	key := sha256.Sum256([]byte(name))
	sum, _ := highwayhash.New64(key[:]) // It fails only on a key of another length.
	return sum
}

// discardIfDamaged removes a consumer whose settings fail their checksum. The server does not check it,
// and would filter by a wrong topic or take the whole stream offline. The gateway's own is then made again.
func discardIfDamaged(consumerDir, stream string) error {
	settings, settingsErr := os.ReadFile(filepath.Join(consumerDir, server.JetStreamMetaFile))
	stored, storedErr := os.ReadFile(filepath.Join(consumerDir, server.JetStreamMetaFileSum))
	if err := cmp.Or(settingsErr, storedErr); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sum := checksum(stream + "/" + filepath.Base(consumerDir))
	sum.Write(settings)
	if hex.EncodeToString(sum.Sum(nil)) == string(stored) {
		return nil
	}
	return os.RemoveAll(consumerDir)
}

func salvageBlock(path, stream string, found func(wound)) error {
	block, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	whole, wounds := sift(block, checksum(stream+"-"+strings.TrimSuffix(filepath.Base(path), ".blk")))
	if len(wounds) == 0 {
		return nil
	}
	for _, w := range wounds {
		w.stream, w.file = stream, filepath.Base(path)
		found(w)
	}
	// The index describes the block as it was. Without one, the server reads the blocks.
	if err := os.Remove(filepath.Join(filepath.Dir(path), "index.db")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return replaceFile(path, whole)
}

// sift moves a block's whole records to its front, and returns them.
func sift(block []byte, sum hash.Hash64) (whole []byte, wounds []wound) {
	whole = block[:0]
	var last uint64
	wounded := false // since the last whole message
	for rest := block; len(rest) > 0; {
		length := wholeRecord(rest, sum)
		if length == 0 {
			if !wounded {
				wounds = append(wounds, wound{after: last})
			}
			wounded, rest = true, rest[1:]
			wounds[len(wounds)-1].bytes++
			continue
		}
		if sequence := binary.LittleEndian.Uint64(rest[4:]) &^ isErased; sequence != 0 && sequence&isTombstone == 0 {
			if wounded {
				wounds[len(wounds)-1].before = sequence
			}
			last, wounded = sequence, false
		}
		whole, rest = append(whole, rest[:length]...), rest[length:]
	}
	return whole, wounds
}

// wholeRecord returns the length of the record that data starts with, or 0 if it starts with none.
func wholeRecord(data []byte, sum hash.Hash64) int {
	if len(data) < recordHead+recordSum {
		return 0
	}
	marked := binary.LittleEndian.Uint32(data)
	length := int(marked &^ hasHeaders)
	subjectEnd := recordHead + int(binary.LittleEndian.Uint16(data[20:]))
	body := subjectEnd
	if marked&hasHeaders != 0 {
		body += 4
	}
	if length > min(len(data), longestRecord) || length < body+recordSum {
		return 0
	}
	end := length - recordSum
	// The checksum leaves out the headers' length, so the headers' own last line must confirm it.
	if body > subjectEnd {
		headers := binary.LittleEndian.Uint32(data[subjectEnd:])
		if headers > uint32(end-body) || !bytes.HasSuffix(data[body:body+int(headers)], []byte("\r\n\r\n")) {
			return 0
		}
	}
	sum.Reset()
	sum.Write(data[4:20])
	sum.Write(data[recordHead:subjectEnd])
	sum.Write(data[body:end])
	if sum.Sum64() != binary.LittleEndian.Uint64(data[end:]) {
		return 0
	}
	return length
}

// replaceFile leaves the old contents or the new, whenever the power fails.
func replaceFile(path string, data []byte) error {
	draft, err := os.OpenFile(filepath.Join(filepath.Dir(path), "salvaged"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(data)
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}
