package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPatternSpellsTheIdThatItWouldMatch(t *testing.T) {
	for _, c := range []struct{ pattern, device, want string }{
		{"truck-*", "Truck-2", "truck-2"},
		{"Truck-*", "TRUCK-aB", "Truck-aB"},
		{"*-cam", "Hall-CAM", "hall-cam"},
		{"SIM-[A-F]?", "sim-a1", "SIM-A1"},
		{"*-Cam", "hall-cam", "*-Cam"},
		{"ⱥⱥⱥ*", "ȺȺȺ", "ⱥⱥⱥ"}, // These capitals take fewer bytes.
	} {
		require.Equal(t, c.want, pattern{text: c.pattern}.spell(c.device), c.device)
	}
}
