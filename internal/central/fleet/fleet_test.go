package fleet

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
		"a mark in the next round": {time.Second, false, true},
		"a later mark":             {time.Minute, false, false},
		"new entries":              {time.Second, true, false},
	} {
		var m Member
		now := time.Now()
		m.Retire(now)
		m.Hear(now.Add(c.after), c.newEntries)
		require.Equal(t, c.retired, m.Retired, name)
	}
}
