package ingest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMatchTopic(t *testing.T) {
	for _, c := range []struct {
		filter, topic string
		want          bool
	}{
		{DefaultTopic, "devices/d/heartbeat", true},
		{DefaultTopic, "devices//heartbeat", true},
		{DefaultTopic, "devices/d", false},
		{DefaultTopic, "devices/d/heartbeat/more", false},
		{"devices/#", "devices", true},
		{"devices/#", "devices/d/e", true},
		{"#", "$SYS/uptime", false},
		{"$SYS/+", "$SYS/uptime", true},
	} {
		require.Equal(t, c.want, MatchTopic(c.filter, c.topic), "%s on %s", c.filter, c.topic)
	}
}

func TestCheckTopic(t *testing.T) {
	for _, filter := range []string{DefaultTopic, "#", "a/+/#"} {
		require.NoError(t, CheckTopic(filter))
	}
	for _, filter := range []string{"", "a/#/b", "a+", "$share/group/a"} {
		require.Error(t, CheckTopic(filter), filter)
	}
}
