package parse

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASearchPassesOverCaseAccentsAndWidth(t *testing.T) {
	for text, name := range map[string]string{
		"muller": "Müller GmbH", "MÜLLER": "Mu\u0308ller", "müller": "Muller", "strasse": "Hafenstraße", "orsted": "Ørsted", "lodz": "Łódź",
		"istanbul": "İstanbul", "ｃａｍ－７": "cam-7", "冷链": "上海冷链", "": "any",
	} {
		require.True(t, Searching(text)(name), "%s in %s", text, name)
	}
	require.False(t, Searching("miller")("Müller"))
}
