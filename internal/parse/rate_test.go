package parse

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBitRate(t *testing.T) {
	for text, want := range map[string]uint64{
		"10Gbit/s": 10e9, "10 Gbit/s": 10e9, "10gbit": 10e9, "10Gbps": 10e9, "10GbE": 10e9, "2.5 Gb/s": 2.5e9, "100Mbps": 100e6, "100mbps": 100e6,
		"100 Mbits/sec": 100e6, "100MBit/s": 100e6, "64kbps": 64e3, "9600bps": 9600, "1Mibit/s": 1 << 20, "12.5MB/s": 100e6, "1 MiB/s": 8 << 20, "1MBps": 8e6,
	} {
		got, err := BitRate(text)
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "100", "10G", "100MB", "100MBPS", "1,5Gbit/s", "1.2.3Mbps", "-1Mbps", "1Gbit/min", "9999999TB/s", "fast"} {
		_, err := BitRate(text)
		require.ErrorContains(t, err, "such as 10Gbit/s", text)
	}
}
