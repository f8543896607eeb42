package central

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAMarkThatWasOnItsWayUndoesNoRetirement(t *testing.T) {
	for name, c := range map[string]struct {
		after               time.Duration
		newEntries, retired bool
	}{
		"a mark in the next round": {roundTime, false, true},
		"a later mark":             {time.Minute, false, false},
		"new entries":              {roundTime, true, false},
	} {
		var m member
		now := time.Now()
		m.retire(now)
		m.hear(now.Add(c.after), c.newEntries)
		require.Equal(t, c.retired, m.Retired, name)
	}
}
