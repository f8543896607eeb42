package rate

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestACapturedRetainedMessageOfAnUnknownDeviceIsRejected(t *testing.T) {
	for _, flag := range []string{`"retain":1`, `"retain":true`, `"retain": 1`} {
		retained := func(payload string) string {
			return strings.Replace(capture(start, "d", payload), `"retain":0`, flag, 1)
		}
		got, err := rateText(t, lines(retained("["+one+","+two+"]"), capture(start, "d", two), retained(two), retained(three)))
		require.NoError(t, err)
		require.Equal(t, Summary{Accepted: 2, Duplicate: 1, Rejected: 2}, got.Summary, flag)
		require.Contains(t, got.rejected[1], "retained")
	}
}
