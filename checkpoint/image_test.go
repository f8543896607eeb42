package checkpoint

import (
	"context"
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPinnedImageOutlivesLaterCheckpointsAndInstallsElsewhere(t *testing.T) {
	from, to := newStoreRig(t), newStoreRig(t)
	_, err := from.Pin()
	require.ErrorContains(t, err, "no checkpoint")
	from.append("1", "2")
	from.commit(noiseRows(1, 100, 100))
	from.commit(noiseRows(2, 10, 100))
	to.want = maps.Clone(from.want)
	pinned, err := from.Pin()
	require.NoError(t, err)
	from.commit(noiseRows(0, 100, 0))

	encoded, err := pinned.Manifest()
	require.NoError(t, err)
	image, err := NewImage(encoded, pinned.Chunk)
	require.NoError(t, err)
	require.NoError(t, to.Install(image))
	assert.ErrorContains(t, to.Install(image), "holds data")
	to.append("its own")
	to.verify()
	batches, err := to.journal()
	require.NoError(t, err)
	assert.Equal(t, []string{"its own"}, batches)
	to.commit(noiseRows(3, 1, 100))
	to.verify()

	pinned.Release()
	from.commit(nil)
	chunks, _ := from.stored(chunkPrefix)
	assert.Zero(t, chunks)
}

func TestADamagedImageLeavesTheStoreEmpty(t *testing.T) {
	from, to := newStoreRig(t), newStoreRig(t)
	from.commit(noiseRows(1, 5, chunkSize))
	pinned, err := from.Pin()
	require.NoError(t, err)
	defer pinned.Release()
	encoded, err := pinned.Manifest()
	require.NoError(t, err)

	for _, broken := range [][]byte{encoded[:len(encoded)/2], []byte("{}")} {
		_, err = NewImage(broken, pinned.Chunk)
		assert.ErrorIs(t, err, ErrDamaged)
	}
	image, err := NewImage(encoded, func(id ChunkID) ([]byte, error) {
		if id == pinned.Chunks()[4] {
			return []byte("altered"), nil
		}
		return pinned.Chunk(id)
	})
	require.NoError(t, err)
	require.ErrorIs(t, to.Install(image), ErrDamaged)
	require.NoError(t, to.reopen())
	assert.True(t, to.empty())
}

func TestAnInstalledImageAndAFailedCommitAreCollectedWithoutReopening(t *testing.T) {
	from, to := newStoreRig(t), newStoreRig(t)
	from.append("1", "2", "3")
	from.commit(noiseRows(1, 5, chunkSize))
	pinned, err := from.Pin()
	require.NoError(t, err)
	defer pinned.Release()
	require.NoError(t, to.Install(pinned))
	to.append("1", "2")
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = to.Commit(canceled, noiseRows(2, 5, chunkSize).snapshot(true, 5), 2)
	require.ErrorIs(t, err, context.Canceled)

	_, err = to.Commit(t.Context(), noiseRows(3, 1, 100).snapshot(true, 1), 1)
	require.NoError(t, err)
	chunks, _ := to.stored(chunkPrefix)
	assert.Equal(t, 1, chunks)
	batches, _ := to.stored(journalPrefix)
	assert.Equal(t, 1, batches, "the second is not in the checkpoint")
}
