package notify

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/testenv"
)

// inOwnNetwork runs the test again in a new network namespace, and reports whether this is that run.
// The host's firewall is out of its reach.
func inOwnNetwork(t *testing.T) bool {
	const outerVariable = "TEST_OUTER_NETWORK"
	network, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	if outer := os.Getenv(outerVariable); outer != "" {
		require.NotEqual(t, outer, network)
		return true
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	again.Env = append(os.Environ(), outerVariable+"="+network, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := again.CombinedOutput()
	require.NoError(t, err, string(output))
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return false
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := exec.Command(testenv.Program(t, program), args...).CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// router forwards what arrives on the link "lan", and counts it before and after the example's chain.
func router(t *testing.T) (forwarded func(from, to string) int) {
	const burst, size = 500, 1000
	run(t, "ip", "-batch", testenv.WriteFile(t, "links", `link add name lan type veth peer name device
link set dev lan arp off up
link set dev device up
address add 192.0.2.254/24 dev lan
route add default dev lan
`))
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600))
	run(t, "nft", "add table ip test; add chain ip test before { type filter hook forward priority -10; counter; }; "+
		"add chain ip test after { type filter hook forward priority 10; counter; }")
	counted := func(chain string) int {
		count, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(run(t, "nft", "list chain ip test", chain))[1])
		require.NoError(t, err)
		return count
	}
	lan, err := net.InterfaceByName("lan")
	require.NoError(t, err)
	device, err := net.InterfaceByName("device")
	require.NoError(t, err)
	socket, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Close(socket)) })
	return func(from, to string) int {
		frame := append(append(append([]byte{}, lan.HardwareAddr...), device.HardwareAddr...), 0x08, 0x00)
		frame = append(frame, ipPacket(from, to, size)...)
		before, after := counted("before"), counted("after")
		for range burst {
			require.NoError(t, syscall.Sendto(socket, frame, 0, &syscall.SockaddrLinklayer{Ifindex: device.Index}))
		}
		testenv.Until(t, "the packets arrive", func() bool { return counted("before") == before+burst })
		return counted("after") - after
	}
}

func ipPacket(from, to string, size uint16) []byte {
	const hops, experimentalProtocol = 64, 253
	packet := make([]byte, size)
	packet[0], packet[8], packet[9] = 0x45, hops, experimentalProtocol
	binary.BigEndian.PutUint16(packet[2:], size)
	copy(packet[12:], net.ParseIP(from).To4())
	copy(packet[16:], net.ParseIP(to).To4())
	var sum uint32
	for i := 0; i < 20; i += 2 {
		sum += uint32(binary.BigEndian.Uint16(packet[i:]))
	}
	binary.BigEndian.PutUint16(packet[10:], ^uint16(sum+sum>>16))
	return packet
}

func TestTheExampleCapsDevicesOnRealNftables(t *testing.T) {
	if !inOwnNetwork(t) {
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
	load := func() { run(t, "nft", "-f", testenv.Root("examples", "cap", "cap.nft")) }
	capped := func() string { return run(t, "nft", "list set inet meterd capped") }
	forwarded := router(t)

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
	once := run(t, "nft", "list chain inet meterd forward")
	load()
	require.Equal(t, once, run(t, "nft", "list chain inet meterd forward"))
	require.ElementsMatch(t, []string{"192.0.2.2", "192.0.2.3"}, regexp.MustCompile(`\d+(\.\d+){3}`).FindAllString(capped(), -1))

	const internet = "198.51.100.1"
	require.Equal(t, 500, forwarded("192.0.2.1", internet))
	for _, passed := range []int{forwarded("192.0.2.2", internet), forwarded(internet, "192.0.2.3")} {
		require.GreaterOrEqual(t, passed, 16, "a second's worth passes")
		require.Less(t, passed, 400)
	}

	run(t, "nft", "flush set inet meterd capped; add element inet meterd capped { 192.0.2.2 timeout 1d expires 10m }")
	require.NoError(t, send("cap", "89860000000000000002"))
	require.Regexp(t, `192.0.2.2 .*expires (1d|23h)`, capped())
}
