package crashsim

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/testing/crashsim/mutant"
)

var mutants = map[string]mutant.Mutant{
	"early acknowledgement": {
		File: "keyed/journal.go",
		Old:  "position, err := store.Append(b.data)",
		New:  "for _, ack := range b.acks { ack() }; b.acks = nil; position, err := store.Append(b.data)",
	},
	"answer before the sync": {
		File: "internal/gateway/listener/protocol/publish.go",
		Old:  "s.host.Sync(func() { s.synced(g) })",
		New:  "s.host.Sync(func() {}); s.synced(g); s.Settle()",
	},
	"CONNACK before its session is stored": {
		File: "internal/gateway/listener/protocol/sessions.go",
		Old:  "if c.waiting = true; changed || storing {",
		New:  "if c.waiting = true; false {",
	},
	// The barrier does not see the subtasks' queues, so their records are in neither the checkpoint nor the journal after it.
	"record that slips past a barrier": {
		File: "keyed/mailbox.go",
		Old:  "	// A round waits while input keeps coming",
		New: `if p, trigger := m.pipeline, m.checkpointDue(time.Now()); trigger != "" {
			front, stages := p.front, p.stages
			p.front.stage, p.stages = nil, nil
			if err := errors.Join(m.beginAlignment(trigger), m.beginCheckpoint()); err != nil { return err }
			p.front, p.stages = front, stages
		} //`,
	},
	"skipped sync": {
		File: "checkpoint/store.go",
		Old:  "Transient: true}",
		New:  "Scratch: true}",
	},
	"no deduplication": {
		File: "billing/identity.go",
		Old:  "if id.stamp > v.newest && !id.hasEvent() || v.err != nil {",
		New:  "if true {",
	},
	"spread begun again after a restart": {
		File: "billing/stored.go",
		Old:  "readSteps(r, &p.from, &p.next, &p.until, &p.to)",
		New:  "readSteps(r, &p.from, &p.next, &p.until, &p.to); p.next = p.from",
	},
	"output before its checkpoint": {
		File: "internal/books/ledger/sink.go",
		Old:  "return json.Marshal(l.prepared)",
		New:  "_ = l.show(l.prepared); return json.Marshal(l.prepared)",
	},
	"confirmation before the insert": {
		File: "internal/central/round.go",
		Old:  "		return nil\n	})\n	for _, receipt := range receipts {",
		New: "for _, early := range r.receipts { confirm(Letter{early.gateway, exchange.Encode(early.Receipt, nil)}) }\n" +
			"r.receipts = nil; return nil })\n for _, receipt := range receipts {",
	},
}

func TestEachMutantIsCaught(t *testing.T) {
	if os.Getenv("MUTANTS") == "" {
		t.Skip("make mutants runs it")
	}
	seeds := func(flags ...string) ([]byte, error) {
		return exec.Command("go", append([]string{"test", "-count=1", "-vet=off", "-run=TestSeeds"}, flags...)...).CombinedOutput()
	}
	output, err := seeds()
	require.NoError(t, err, "without a mutant, the seeds must pass:\n%s", output)
	for name, m := range mutants {
		t.Run(name, func(t *testing.T) {
			output, err := seeds(m.Flag(t))
			require.Error(t, err, "it survived")
			// A build that fails, or a panic, catches nothing.
			catch := regexp.MustCompile(`seed \d+: promise \d.{0,150}`).Find(output)
			require.NotNil(t, catch, "%s", output)
			t.Logf("%s", catch)
		})
	}
}
