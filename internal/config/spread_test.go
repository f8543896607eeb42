package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
)

func TestSpreadHasThreeMeaningsWhichASourceInheritsOrOverrides(t *testing.T) {
	meanings := map[string]billing.Source{"auto": {SpreadLong: true}, "true": {Spread: true}, "false": {}}
	for _, c := range []struct {
		flags             []string
		key               string
		inherits, ownOnes string
	}{
		{nil, "", "auto", "auto"},
		{nil, "spread = false", "auto", "false"},
		{[]string{"--billing-spread"}, "spread = 'Auto'", "true", "auto"},
		{[]string{"--billing-spread=false"}, "spread = true", "false", "true"},
	} {
		loaded, err := load(t, Gateway, firstSource+"topic = 'other/#'\n"+c.key, c.flags...)
		require.NoError(t, err)
		for i, want := range []string{c.inherits, c.ownOnes} {
			source := *loaded.Routes()[i].Source
			source.Name = ""
			require.Equal(t, meanings[want], source)
			for _, s := range loaded.SourceSettings()[i] {
				if s.Key == "spread" {
					require.Equal(t, want, s.Value)
				}
			}
		}
	}
	_, err := load(t, Gateway, "[billing]\nspread = 'sometimes'")
	require.ErrorContains(t, err, "auto, true or false")
}
