package notify

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestTheExampleCapsDevicesOnRealNftables(t *testing.T) {
	if !testenv.InOwnNetwork(t) {
		return
	}
	mistyped := []string{"192.0.2.256", "192.0.2", "192.0..2", "192.0.2.1.", "192.0.2.010", "192.0.2.1.5", "192.0.2.l", "192,0.2.1", "2001:db8::1", ""}
	addresses := "\n89860000000000000001 192.0.2.1\n89860000000000000002 192.0.2.2\nfrom-windows 192.0.2.3\r\n"
	for i, address := range mistyped {
		addresses += fmt.Sprintf("typo-%d %s\n", i, address)
	}
	t.Setenv("ADDRESSES", testenv.WriteFile(t, "addresses", addresses))
	logger := testenv.WriteFile(t, "logger", "#!/bin/sh\necho \"$@\" >>\"$0.lines\"")
	require.NoError(t, os.Chmod(logger, 0o700))
	t.Setenv("PATH", filepath.Dir(logger)+":"+os.Getenv("PATH"))
	send := func(name, device string) error {
		body := fmt.Sprintf(`{"id":"x","alert":%q,"device_id":%q,"customer_id":""}`, name, device)
		return command(testenv.Root("examples", "cap", "cap-device")).send(t.Context(), "x", []byte(body))
	}
	load := func() { testenv.Nft(t, "-f", testenv.Root("examples", "cap", "cap.nft")) }
	capped := func() string { return testenv.Nft(t, "list set inet meterd capped") }
	forwarded := testenv.Router(t)

	require.Error(t, send("cap", "89860000000000000002"), "without the rules it must be tried again")
	load()
	for i, address := range mistyped {
		require.NoError(t, send("cap", fmt.Sprint("typo-", i)), address)
	}
	require.NoError(t, send("cap", "unlisted"))
	logged, err := os.ReadFile(logger + ".lines")
	require.NoError(t, err)
	require.Equal(t, len(mistyped)+1, strings.Count(string(logged), "\n"))
	require.NoError(t, send("quiet", "89860000000000000001"))
	require.NoError(t, send("cap", "89860000000000000002"))
	require.NoError(t, send("cap daily", "from-windows"))
	once := testenv.Nft(t, "list chain inet meterd forward")
	load()
	require.Equal(t, once, testenv.Nft(t, "list chain inet meterd forward"))
	require.ElementsMatch(t, []string{"192.0.2.2", "192.0.2.3"}, regexp.MustCompile(`\d+(\.\d+){3}`).FindAllString(capped(), -1))

	const internet = "198.51.100.1"
	require.Equal(t, 500, forwarded("192.0.2.1", internet))
	for _, passed := range []int{forwarded("192.0.2.2", internet), forwarded(internet, "192.0.2.3")} {
		require.GreaterOrEqual(t, passed, 16, "a second's worth passes")
		require.Less(t, passed, 400)
	}

	testenv.Nft(t, "flush set inet meterd capped; add element inet meterd capped { 192.0.2.2 timeout 1d expires 10m }")
	require.NoError(t, send("cap", "89860000000000000002"))
	require.Regexp(t, `192.0.2.2 .*expires (1d|23h)`, capped())
}
