package central

import (
	"cmp"
	"fmt"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"

	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/internal/storage/kv"
)

const (
	// maxSetAside bounds the files that one gateway can cause. Past it, batches are only counted.
	maxSetAside = 1000
	// problemLasts is how long a problem that has not come again shows, once its gateway sends soundly.
	problemLasts = 24 * time.Hour
)

func (r *round) complain(m *fleet.Member, problem string) {
	problem = fmt.Sprintf("%.*s", maxProblem, problem)
	if m.Problem != problem {
		r.logger.Error("trouble with a gateway", "gateway", m.ID, "problem", problem)
	}
	m.Problem, m.ProblemAt = problem, time.Now().UTC()
}

// setAside keeps a message that cannot be stored. It is named by its body, because each resend has another header.
// setAside never fails, since that would hold up every gateway, and the sender still has the message's entries.
func (r *round) setAside(m *fleet.Member, p *parcel, cause string) {
	r.complain(m, "a batch was set aside: "+cause)
	name := exchange.SnapshotID(p.raw)
	if len(p.body) > 0 {
		name = exchange.SnapshotID(p.body)
	}
	// A record, not the file, marks the message as counted: the file would outlast a round that fails.
	key := asidePrefix + m.ID + "\x00" + name
	if _, err := r.db.Get([]byte(key)); err == nil || r.aside[key] {
		return
	}
	m.SetAside++
	if m.SetAside > maxSetAside {
		return
	}
	r.aside[key] = true
	path := filepath.Join(r.config.DataDir, "set-aside", m.ID, name+".batch")
	if err := cmp.Or(kv.MakeDir(filepath.Dir(path)), renameio.WriteFile(path, p.raw, 0o600)); err != nil {
		r.logger.Error("cannot keep a batch that was set aside", "gateway", m.ID, "cause", err)
		return
	}
	r.logger.Warn("set a batch aside", "gateway", m.ID, "file", path, "cause", cause)
}
