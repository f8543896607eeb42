package config

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	joinFormat  = 1
	maxJoinSize = 1 << 20
	joinRemedy  = "copy it again, or make a new one at central with meterd gateway add ID --join FILE"
)

// Join is all that a gateway needs to reach its central.
type Join struct {
	GatewayID string `toml:"gateway_id"`
	Central   string `toml:"central"`
	URL       string `toml:"url"`
	Secret    string `toml:"secret"`
	// CA is in PEM. It is empty without TLS, or where the system's own authorities will do.
	CA string `toml:"ca,multiline,omitempty"`
}

// joinFile has a checksum, so that damage to the secret is not taken for its revocation.
type joinFile struct {
	Format int `toml:"meterd_join"`
	Join
	Checksum string `toml:"checksum"`
}

// checksum passes over the white space in the CA, which mail and editors change.
func (j Join) checksum() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{j.GatewayID, j.Central, j.URL, j.Secret, strings.Join(strings.Fields(j.CA), "")}))
	return hex.EncodeToString(sum[:8])
}

// File returns the text of a join file.
func (j Join) File() string {
	text, _ := toml.Marshal(joinFile{joinFormat, j, j.checksum()}) // It holds nothing that TOML refuses.
	return "# Whoever has this file can bill as the gateway that it names. Keep it private, and do not edit it.\n" +
		"# meterd run --join FILE\n" + string(text)
}

// parseJoin quotes nothing of the text, which holds a secret.
func parseJoin(text string) (Join, error) {
	var file joinFile
	err := toml.Unmarshal([]byte(text), &file)
	syntax, malformed := errors.AsType[*toml.DecodeError](err)
	switch {
	case strings.TrimSpace(text) == "":
		return Join{}, errors.New("is damaged: it is empty; " + joinRemedy)
	case !strings.Contains(text, "meterd_join") && !strings.Contains(text, "meterd run --join") && file.Checksum == "":
		return Join{}, errors.New("is damaged, or is no join file; " + joinRemedy)
	case file.Format > joinFormat:
		return Join{}, fmt.Errorf("was %w: its format is %d", kv.ErrNewer, file.Format)
	case malformed:
		line, _ := syntax.Position()
		return Join{}, fmt.Errorf("is damaged at line %d; %s", line, joinRemedy)
	case err == nil && file.Checksum == "":
		return Join{}, errors.New("is damaged: its end is missing; " + joinRemedy)
	case err != nil || file.Format != joinFormat || file.Checksum != file.checksum():
		return Join{}, errors.New("is damaged or was edited: it fails its checksum; " + joinRemedy + ". For another address, set nats.url")
	}
	// A certificate's lines must start at the margin.
	var lines []string
	for line := range strings.Lines(file.CA) {
		lines = append(lines, strings.TrimSpace(line))
	}
	file.CA = strings.Join(lines, "\n")
	return file.Join, nil
}

func readJoin(path string) (Join, error) {
	file, err := os.Open(secretPath(path))
	if err != nil {
		return Join{}, fmt.Errorf("join: %w", err)
	}
	defer func() { _ = file.Close() }() // It is only read.
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxJoinSize), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return Join{}, fmt.Errorf("join: %w", err)
	}
	join, err := parseJoin(string(text))
	if err != nil {
		return Join{}, fmt.Errorf("the join file %s %w", path, err)
	}
	return join, nil
}

// applyJoin fills in the uplink's settings from the join file. An address or a CA that the settings give wins.
func (c *Config) applyJoin() error {
	join, err := readJoin(c.Join)
	switch {
	case err != nil:
		return err
	case c.GatewayID != "" && c.GatewayID != join.GatewayID:
		return fmt.Errorf("gateway_id is %q, but the join file %s is for %q; leave gateway_id out", c.GatewayID, c.Join, join.GatewayID)
	case cmp.Or(c.NATS.Username, c.NATS.SecretFile, c.NATS.CredsFile) != "":
		return errors.New("a join file takes the place of nats.username, nats.password_file and nats.creds_file; leave those out")
	}
	fill := func(key string, setting *string, value string) {
		if c.sources[key] == "" || *setting == "" {
			*setting, c.sources[key] = value, c.Join
		}
	}
	fill("gateway_id", &c.GatewayID, join.GatewayID)
	fill("nats.url", &c.NATS.URL, join.URL)
	fill("central.name", &c.Central, join.Central)
	c.NATS.joinedSecret, c.NATS.joinedCA = join.Secret, join.CA
	return nil
}

// JoinRefusal is what it means when NATS refuses the join file's secret. The file passed its checksum, so it is not damaged.
func (c *Config) JoinRefusal() string {
	return fmt.Sprintf("central refuses the join file %s: it was revoked, or replaced by a newer one; "+
		"make another at central with meterd gateway add %s --join FILE", c.Join, c.GatewayID)
}
