package progress

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheLineShowsOnlyOnAQuietTerminal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var line Line
		var screen strings.Builder
		after := func(d time.Duration) string {
			time.Sleep(d)
			synctest.Wait()
			line.mu.Lock()
			defer line.mu.Unlock()
			defer screen.Reset()
			return screen.String()
		}
		line.Show(&screen, "meterd rate")
		_, err := io.Copy(line.Writing(io.Discard), line.Reading(strings.NewReader(strings.Repeat("x", 3000))))
		require.NoError(t, err)
		require.Empty(t, after(quietFor-drawEvery))
		require.Equal(t, "\rmeterd rate: working for 2s, 3.0 kB read, 3.0 kB written"+clearRest, after(drawEvery))

		fmt.Fprint(line.Terminal(&screen), "half")
		require.Equal(t, "\r"+clearRest+"half", after(time.Minute), "half a line is never overwritten")
		fmt.Fprintln(line.Terminal(&screen))
		require.Equal(t, "\n", after(quietFor-drawEvery))
		require.Contains(t, after(drawEvery), "working for 1m4s")

		fmt.Fprintln(line.Pipe(io.Discard), "a row")
		require.Equal(t, "\r"+clearRest, after(time.Minute), "the pipe's reader has the terminal now")
	})
}
