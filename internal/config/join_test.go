package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var sampleJoin = Join{
	GatewayID: "gw-1", Central: "north", URL: "tls://central.example.com:4222", Secret: "TZ4NOTASECRETATALL2XQ7",
	CA: encodeCertificate([]byte(strings.Repeat("certificate", 9))),
}

func joinAt(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "join")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAJoinFileIsReadAsPeopleCopyIt(t *testing.T) {
	text := sampleJoin.File()
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for name, copied := range map[string]string{
		"as it is": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text, "UTF-16": wide,
		"indented": strings.ReplaceAll("\n"+text, "\n", "\n    "), "no last newline": strings.TrimSpace(text),
	} {
		join, err := readJoin(joinAt(t, copied))
		require.NoError(t, err, name)
		join.CA = strings.TrimSpace(join.CA) + "\n"
		require.Equal(t, sampleJoin, join, name)
	}
}

func TestAJoinFileThatIsCutOrAlteredIsDamagedOrUnchanged(t *testing.T) {
	text := strings.TrimSpace(sampleJoin.File())
	for i := range text {
		_, err := parseJoin(text[:i])
		require.ErrorContains(t, err, "is damaged", "cut at %d", i)
		require.NotContains(t, err.Error(), sampleJoin.Secret[:8])

		join, err := parseJoin(text[:i] + "!" + text[i+1:])
		if err == nil {
			require.Equal(t, sampleJoin.checksum(), join.checksum(), "altered at %d", i)
		} else {
			require.ErrorContains(t, err, "is damaged", "altered at %d", i)
			require.NotContains(t, err.Error(), sampleJoin.Secret[:8])
		}
	}
	_, err := parseJoin(strings.Replace(text, "meterd_join = 1", "meterd_join = 2", 1))
	require.ErrorContains(t, err, "newer meterd")
}

func TestSettingsBesideAJoinFile(t *testing.T) {
	file := joinAt(t, sampleJoin.File())
	load := func(role Role, given map[string]string) (*Config, error) {
		return (&Loader{Role: role, file: new(joinAt(t, "join = '"+file+"'")), given: given}).Load()
	}
	c, err := load(Gateway, map[string]string{"nats.url": "tls://moved.example.com"})
	require.NoError(t, err)
	require.Equal(t, []string{"gw-1", "north", "tls://moved.example.com"}, []string{c.GatewayID, c.Central, c.NATS.URL})
	_, err = load(Gateway, map[string]string{"gateway_id": "gw-2"})
	require.ErrorContains(t, err, `is for "gw-1"`)
	_, err = load(Recovering, map[string]string{"nats.password_file": "old"})
	require.ErrorContains(t, err, "takes the place of")

	require.NoError(t, os.Remove(file))
	_, err = load(Gateway, nil)
	require.ErrorIs(t, err, ErrInvalid)
	_, err = load(Querying, nil)
	require.NoError(t, err, "only the gateway needs the file")
}

func TestTheAddressInAJoinFile(t *testing.T) {
	c := Default(Central)
	for public, want := range map[string]string{
		"":                               "nats://192.0.2.1:4300",
		"central.example.com":            "nats://central.example.com:4300",
		"central.example.com:443":        "nats://central.example.com:443",
		"tls://central.example.com:443/": "tls://central.example.com:443",
		"2001:db8::1":                    "nats://[2001:db8::1]:4300",
	} {
		c.NATS.PublicURL = public
		invitation, err := c.Invitation("192.0.2.1:4300", nil)
		require.NoError(t, err)
		require.Equal(t, want, invitation.URL)
		require.Equal(t, strings.HasPrefix(want, "nats:"), strings.Contains(strings.Join(invitation.Warnings, ""), "in the clear"))
	}
	for _, bad := range []string{"0.0.0.0:4222", ":4222", "https://central", "nats://me:secret@central", "central/path", "a,b", "central:99999", "two words"} {
		require.Error(t, checkPublicURL(bad), bad)
	}
}
