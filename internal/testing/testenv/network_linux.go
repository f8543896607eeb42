package testenv

import (
	"encoding/binary"
	"net"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

const outerVariable = "TEST_OUTER_NETWORK"

// InOwnNetwork runs the test again in a new network namespace, and reports whether this is that run.
// The host's firewall is out of its reach.
func InOwnNetwork(t *testing.T) bool {
	network, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	if outer := os.Getenv(outerVariable); outer != "" {
		require.NotEqual(t, outer, network)
		return true
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	again.Env = append(os.Environ(), outerVariable+"="+network, binaryVariable+"="+Binary, "PATH="+os.Getenv("PATH")+":/usr/sbin")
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

// Nft runs nft, which only a test that is [InOwnNetwork] may do.
func Nft(t *testing.T, args ...string) string {
	t.Helper()
	return administer(t, "nft", args...)
}

func administer(t *testing.T, program string, args ...string) string {
	t.Helper()
	require.NotEmpty(t, os.Getenv(outerVariable), "this is the host's network")
	output, err := exec.Command(Program(t, program), args...).CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

// Router makes the test's own network forward between 192.0.2.0/24, on the link "lan", and all else, on "wan".
// The function that it returns sends 500 packets of 1,000 bytes, and counts those that pass the firewall's usual priority.
func Router(t *testing.T) (forward func(from, to string) int) {
	const burst, size = 500, 1000
	administer(t, "ip", "-batch", WriteFile(t, "links", `link add name lan type veth peer name lan-peer
link add name wan type veth peer name wan-peer
link set dev lo up
link set dev lan arp off up
link set dev wan arp off up
link set dev lan-peer up
link set dev wan-peer up
address add 192.0.2.254/24 dev lan
address add 203.0.113.1/24 dev wan
route add default dev wan
`))
	require.NoError(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600))
	Nft(t, "add table ip test; add chain ip test before { type filter hook forward priority -10; counter; }; "+
		"add chain ip test after { type filter hook forward priority 10; counter; }")
	counted := func(chain string) int {
		count, err := strconv.Atoi(regexp.MustCompile(`packets (\d+)`).FindStringSubmatch(Nft(t, "list chain ip test", chain))[1])
		require.NoError(t, err)
		return count
	}
	link := func(name string) *net.Interface {
		found, err := net.InterfaceByName(name)
		require.NoError(t, err)
		return found
	}
	socket, err := syscall.Socket(syscall.AF_PACKET, syscall.SOCK_RAW, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, syscall.Close(socket)) })
	return func(from, to string) int {
		side := "wan"
		if strings.HasPrefix(from, "192.0.2.") {
			side = "lan"
		}
		peer := link(side + "-peer")
		frame := slices.Concat(link(side).HardwareAddr, peer.HardwareAddr, []byte{0x08, 0x00}, ipPacket(from, to, size))
		before, after := counted("before"), counted("after")
		for range burst {
			require.NoError(t, syscall.Sendto(socket, frame, 0, &syscall.SockaddrLinklayer{Ifindex: peer.Index}))
		}
		Until(t, "the packets arrive", func() bool { return counted("before") == before+burst })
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
