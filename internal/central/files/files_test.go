package files

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

func TestAShorterFileLeavesNoPartOfALongerOne(t *testing.T) {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	defer func() { require.NoError(t, db.Close()) }()
	for _, parts := range []int{3, 1} {
		text := strings.Repeat("x", parts*partSize-10)
		require.NoError(t, PutJSON(db, "name", text))
		f, err := Get(db, "name")
		require.NoError(t, err)
		require.Len(t, f.parts, parts)
		read, err := GetJSON[string](db, "name")
		require.NoError(t, err)
		require.Equal(t, text, read)
	}
}
