package parse

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASlashIsAnOrdinaryCharacterInAPattern(t *testing.T) {
	for pattern, matches := range map[string]bool{"*": true, "site?cam-1": true, "site/*": true, "site[/]cam-[0-9]": true, "cam-*": false, "site/[": false} {
		require.Equal(t, matches, Match(pattern, "site/cam-1"), pattern)
	}
	require.False(t, WellFormed("site/["))
}
