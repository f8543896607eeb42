// Package mutant plants a bug in a build through go's -overlay flag, to show that a proof can fail.
// The product has no switches for that, and no file in the tree changes.
package mutant

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// Mutant replaces some text, which must occur once, in a file of the repository.
type Mutant struct{ File, Old, New string }

// Flag returns the flag that makes go build or go test compile the mutant.
func (m Mutant) Flag(t testing.TB) string {
	t.Helper()
	source, err := os.ReadFile(testenv.Root(m.File))
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), m.Old), "%s has changed; fit the mutant to it", m.File)
	mutated := testenv.WriteFile(t, "mutant.go", strings.Replace(string(source), m.Old, m.New, 1))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{testenv.Root(m.File): mutated}})
	require.NoError(t, err)
	return "-overlay=" + testenv.WriteFile(t, "overlay.json", string(overlay))
}
