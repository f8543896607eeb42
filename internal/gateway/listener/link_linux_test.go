package listener

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestALinkTakesNothingOnceItsClientHasLeft(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	require.NoError(t, err)
	defer func() { require.NoError(t, unix.Close(ends[0])) }()
	k := &link{loop: &loop{poller: &poller{}}, fd: ends[0]}
	require.Equal(t, 5, k.Write([]byte("alert")))
	require.NoError(t, unix.Close(ends[1]))
	require.Zero(t, k.Write([]byte("alert")))
}
