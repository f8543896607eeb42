package main

import (
	"bufio"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/keyed/keyedtest"
)

func TestADeviceAlertsOneMinuteAfterItWasLastSeen(t *testing.T) {
	h := keyedtest.New(t, keyed.Options{}, func(sink keyed.Chain[alert]) keyed.Chain[string] { return watch(time.Minute, sink) })
	h.Process("quiet", "busy")
	h.Advance(59 * time.Second)
	h.Process("busy")
	assert.Empty(t, h.Output())

	h.Restore(h.Snapshot())
	h.Advance(time.Second)
	assert.Equal(t, []alert{{"quiet", time.Unix(0, 0).UTC()}}, h.Output())
	h.Advance(time.Hour)
	assert.Equal(t, []alert{{"busy", time.Unix(59, 0).UTC()}}, h.Output())
}

func TestASecondRunAlertsOnTheDevicesOfTheFirst(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, run(t.Context(), dir, time.Second, strings.NewReader("dev_1\n\n"), io.Discard))

	in, input := io.Pipe()
	output, out := io.Pipe()
	go func() { out.CloseWithError(run(t.Context(), dir, time.Hour, in, out)) }()
	alerts := bufio.NewScanner(output)
	require.True(t, alerts.Scan(), alerts.Err())
	assert.Regexp(t, `^#0 dev_1 is silent since \d{4}-`, alerts.Text())

	require.NoError(t, input.Close())
	assert.False(t, alerts.Scan(), "a second alert")
	assert.NoError(t, alerts.Err())
}

func TestUnreadableInputIsReported(t *testing.T) {
	broken := errors.New("broken")
	assert.ErrorIs(t, run(t.Context(), t.TempDir(), time.Minute, iotest.ErrReader(broken), io.Discard), broken)
}
