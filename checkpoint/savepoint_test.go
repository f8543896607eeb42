package checkpoint

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/archive"
	"github.com/meterd/meterd/internal/storage/rows"
	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
	"github.com/meterd/meterd/state"
)

// The stored state of two builds of one job.
type (
	accountV1 struct{ Visits int }
	accountV2 struct {
		Visits int
		Region string
	}
)

var (
	codecV1 = state.JSON[accountV1]("account")
	codecV2 = state.JSON("account", func(a *accountV2) { a.Region = "cn-east" })
)

// visits updates a key's account at each record, and emits it then and a minute later.
type visits[T any] struct {
	account state.Value[T]
	update  func(*T)
}

func (f visits[T]) Process(c *keyed.Context[T], _ string) error {
	account, _ := f.account.Get(c)
	f.update(&account)
	f.account.Set(c, account)
	c.SetTimer(c.Now().Add(time.Minute))
	return f.OnTimer(c, c.Now())
}

func (f visits[T]) OnTimer(c *keyed.Context[T], _ time.Time) error {
	account, _ := f.account.Get(c)
	c.Emit(account)
	return nil
}

func visitsJob[T any](codec state.Codec[T], update func(*T)) keyedtest.Job[string, T] {
	return func(sink keyed.Chain[T]) keyed.Chain[string] {
		return keyed.Process("visits", func(key string) string { return key }, func(r *state.Registry) visits[T] {
			return visits[T]{state.NewValue(r, "account", codec, state.TTL(time.Hour)), update}
		}, sink)
	}
}

var (
	jobV1 = visitsJob(codecV1, func(a *accountV1) { a.Visits++ })
	jobV2 = visitsJob(codecV2, func(a *accountV2) { a.Visits++ })
)

func encodeSavepoint(t testing.TB, snapshot *state.Snapshot) []byte {
	var file bytes.Buffer
	require.NoError(t, WriteSavepoint(&file, snapshot, func(yield func(Attachment, error) bool) { yield(Attachment{"note", []byte("kept")}, nil) }))
	return file.Bytes()
}

func oldSavepoint(t testing.TB) []byte {
	old := keyedtest.New(t, keyed.Options{}, jobV1)
	old.Process("a", "a", "b")
	return encodeSavepoint(t, old.Snapshot())
}

func openBytes(t *testing.T, dir string, file []byte) (*Savepoint, error) {
	path := filepath.Join(dir, "savepoint")
	require.NoError(t, os.WriteFile(path, file, 0o600))
	s, err := OpenSavepoint(path)
	if err == nil {
		t.Cleanup(s.Release)
	}
	return s, err
}

// startOn restores a job from a snapshot, and drops its output.
func startOn[T any](job keyedtest.Job[string, T], codec state.Codec[T], from *state.Snapshot) error {
	p, err := keyed.Start(job(keyed.Output("keyedtest", codec, func(uint64, []T) error { return nil })), keyed.Options{}, from)
	if err != nil {
		return err
	}
	return p.Close()
}

func TestAnOldSavepointRestoresIntoStateWithANewField(t *testing.T) {
	old, err := openBytes(t, t.TempDir(), oldSavepoint(t))
	require.NoError(t, err)
	store := newStoreRig(t)
	require.NoError(t, store.Install(old.Image))
	require.NoError(t, store.reopen())
	installed, err := store.Latest()
	require.NoError(t, err)

	upgraded := keyedtest.New(t, keyed.Options{}, jobV2)
	upgraded.Restore(installed)
	upgraded.Process("a", "c")
	require.Equal(t, []accountV2{{3, "cn-east"}, {1, ""}}, upgraded.Output(), "only old state is upgraded")

	// Nothing has touched b, yet its state and its timer come through the next savepoint too.
	newer, err := openBytes(t, t.TempDir(), encodeSavepoint(t, upgraded.Snapshot()))
	require.NoError(t, err)
	upgraded.Restore(newer.Snapshot())
	upgraded.Advance(time.Minute)
	require.Equal(t, []accountV2{{3, "cn-east"}, {1, "cn-east"}, {1, ""}}, upgraded.Output())

	err = startOn(jobV1, codecV1, newer.Snapshot())
	require.ErrorIs(t, err, ErrNewer)
	require.ErrorContains(t, err, "visits/account is stored at version 2, and this build reads up to 1")
}

func TestASavepointWithAnyCutOrFlipIsRefused(t *testing.T) {
	whole, dir := oldSavepoint(t), t.TempDir()
	for at := range whole {
		_, err := openBytes(t, dir, whole[:at])
		require.ErrorIs(t, err, ErrDamaged, "cut at %d", at)

		flipped := slices.Clone(whole)
		flipped[at] ^= 1 << (at % 8)
		_, err = openBytes(t, dir, flipped)
		if require.Error(t, err, "flip at %d", at); at > bytes.IndexByte(whole, '\n') {
			require.ErrorIs(t, err, ErrDamaged, "flip at %d", at) // In the header it may read as another kind or format.
		}
	}
	_, err := openBytes(t, dir, append(whole, 0))
	require.ErrorContains(t, err, "bytes follow the end mark")
}

// forge wraps a manifest and one chunk in right checksums, so that what lies behind those is tested.
func forge(t testing.TB, encodedManifest, content []byte) []byte {
	var file bytes.Buffer
	w, chunk := archive.NewWriter(&file, savepointKind), wire.Compress(content)
	require.NoError(t, w.Add(chunkPart+string(identify(chunk)), chunk))
	require.NoError(t, w.Add(manifestPart, bytes.ReplaceAll(encodedManifest, []byte("CHUNK"), []byte(identify(chunk)))))
	require.NoError(t, w.Close())
	return file.Bytes()
}

func manifestOf(t testing.TB, segments, chunks int) []byte {
	s := segment{Records: 1, Chunks: slices.Repeat([]ChunkID{"CHUNK"}, chunks)}
	encoded, err := json.Marshal(manifest{Format: format, Number: 1, Segments: slices.Repeat([]segment{s}, segments)})
	require.NoError(t, err)
	return encoded
}

func allocatedBy(run func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestASavepointPastALimitIsRefusedInLittleMemory(t *testing.T) {
	padded := func(start []byte) []byte { return append(start, make([]byte, chunkSize-len(start))...) }
	record := wire.Text(wire.Text(nil, "visits\x00a"), "row")
	for says, file := range map[string][]byte{
		"claims 4294967295 bytes":         []byte("meterd savepoint 1\n\x00\x01\xff\xff\xff\xff"),
		"lists 10000 segments":            forge(t, manifestOf(t, 10_000, 1), padded(record)),
		"does not expand to 262144 bytes": forge(t, manifestOf(t, 1, 1), make([]byte, chunkSize+1)),
		"does not expand to 262144":       forge(t, manifestOf(t, 1, 1), make([]byte, 64<<20)),
		"a record claims over 67108864":   forge(t, manifestOf(t, 1, 10_000), padded(wire.Uints(wire.Text(nil, "key"), 1<<40))),
		"a record claims over":            forge(t, manifestOf(t, 1, 10_000), bytes.Repeat([]byte{0xff}, chunkSize)),
		"out of order":                    forge(t, manifestOf(t, 1, 10_000), record),
	} {
		allocated := allocatedBy(func() {
			s, err := openBytes(t, t.TempDir(), file)
			if err == nil {
				_, err = tableOf(s.Snapshot())
			}
			require.ErrorIs(t, err, ErrDamaged)
			require.ErrorContains(t, err, says)
		})
		require.Less(t, allocated, uint64(48<<20), says)
	}
}

func TestASavepointThatCouldNotBeReadIsNotWritten(t *testing.T) {
	for says, a := range map[string]Attachment{"a name takes up to": {strings.Repeat("n", 1<<16), nil}, "data up to": {"large", make([]byte, 33<<20)}} {
		require.ErrorContains(t, WriteSavepoint(io.Discard, table{}.snapshot(true, 0), func(yield func(Attachment, error) bool) { yield(a, nil) }), says)
	}
	huge := &state.Snapshot{Full: true, Records: rows.Stream([]rows.Record{{Key: []byte("op\x00huge"), Value: make([]byte, maxField+1)}})}
	require.ErrorContains(t, WriteSavepoint(io.Discard, huge, nil), fmt.Sprint("holds up to ", maxField))
}

// FuzzSavepoint takes the container as it comes: only the very bytes that were written may open.
func FuzzSavepoint(f *testing.F) {
	whole, dir := oldSavepoint(f), f.TempDir()
	f.Add(whole)
	f.Add(whole[:len(whole)/2])
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := openBytes(t, dir, file); err == nil {
			_, parts, _ := bytes.Cut(file, []byte("\n"))
			require.True(t, bytes.HasSuffix(whole, parts) && len(parts) > 0, "an altered file opened")
		}
	})
}

// FuzzSavepointContent gets past the checksums. A restore may fail, but not by a panic.
func FuzzSavepointContent(f *testing.F) {
	old := keyedtest.New(f, keyed.Options{}, jobV1)
	old.Process("a", "b")
	snapshot, dir := old.Snapshot(), f.TempDir()
	var content []byte
	for record, err := range snapshot.Records {
		require.NoError(f, err)
		content = wire.Text(wire.Text(content, record.Key), record.Value)
	}
	encoded, err := json.Marshal(manifest{Format: format, Meta: snapshot.Meta, Segments: []segment{{2, []ChunkID{"CHUNK"}}}})
	require.NoError(f, err)
	f.Add(encoded, content)
	f.Add(encoded, content[:len(content)-3])
	f.Add(manifestOf(f, 2, 2), content)
	f.Fuzz(func(t *testing.T, encoded, content []byte) {
		s, err := openBytes(t, dir, forge(t, encoded, content))
		if err == nil {
			err = startOn(jobV2, codecV2, s.Snapshot())
		}
		require.NotContains(t, fmt.Sprint(err), "\ngoroutine ")
	})
}
