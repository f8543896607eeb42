package central

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
)

func (g *site) withdrew() bool {
	return slices.ContainsFunc(g.Ledger, func(c billing.Closed) bool { return c.Withdrawn() > 0 })
}

// A device uses 60 MB a minute and reports every five. Both gateways hear its first delta, and those that hear the second spread it.
func TestAFirstDeltaThatTwoGatewaysHeardEndsAtItsTrueBytes(t *testing.T) {
	for _, second := range []string{"a", "b", "ab"} {
		for _, order := range []string{"as they come", "a last", "b last", "one by one"} {
			t.Run(fmt.Sprintf("the second at %s, %s", second, order), func(t *testing.T) {
				r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), clock: dawn.Add, now: 30 * time.Second}
				both := []*site{r.a, r.b}
				r.territory = newTerritory(t, 0, nil, both...)
				pass := func(d time.Duration) {
					r.sites = map[string][]*site{"as they come": both, "a last": {r.b}, "b last": {r.a}}[order]
					r.wait(d)
				}
				r.send(r.a, r.now, 300)
				r.now += time.Second
				r.send(r.b, r.now-time.Second, 300)
				pass(5*time.Minute - time.Second)
				for _, g := range both {
					if second == g.ID || second == "ab" {
						r.send(g, r.now, 300)
					}
				}
				pass(time.Hour)
				for r.sites = both; order == "one by one" && int(r.a.sent.Seq+r.b.sent.Seq) < len(r.a.Ledger)+len(r.b.Ledger); {
					for _, g := range both {
						r.upload(g, 1)
						r.insist(func() error { return r.central.settler.Settle(t.Context()) })
						r.question(g)
					}
				}
				r.catchUp()
				require.Equal(t, []bool{second != "b", second != "a"}, []bool{r.a.withdrew(), r.b.withdrew()})
				entries := r.entries(books.Filter{})
				require.Equal(t, netUsage{Up: 600e6}, netOf(entries))
				for minute, used := range byMinute(entries) {
					require.True(t, 0 < used.Up && used.Up <= 62e6, "minute %d has %d bytes", minute, used.Up)
				}
			})
		}
	}
}

func TestWithoutEvidenceAWithdrawnDeltaIsNotWithdrawnAgain(t *testing.T) {
	r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), clock: dawn.Add, now: 30 * time.Second}
	r.territory, r.b.old = newTerritory(t, 0, nil, r.a, r.b), true
	for range 2 {
		r.send(r.a, r.now, 300)
		r.send(r.b, r.now, 300)
		r.wait(5 * time.Minute)
	}
	r.wait(time.Hour)
	require.True(t, r.a.withdrew() && r.b.withdrew())
	require.Equal(t, netUsage{Up: 600e6}, netOf(r.entries(books.Filter{})))
}

func TestALateGatewaysFirstDeltaUndoesAllOfAnothersSpread(t *testing.T) {
	r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), clock: dawn.Add, now: 30 * time.Second}
	r.territory = newTerritory(t, 0, nil, r.a, r.b)
	r.sites = []*site{r.b}
	r.send(r.a, r.now, 120)
	r.send(r.b, r.now, 120)
	r.wait(2 * time.Minute)
	r.send(r.a, r.now, 120)
	r.wait(10 * time.Minute)
	r.send(r.b, r.now, 600) // To b, the first delta covers twelve minutes, and to a only two.
	r.wait(time.Hour)
	r.sites = []*site{r.a, r.b}
	r.catchUp()
	require.True(t, r.a.withdrew() && r.b.withdrew())
	require.Equal(t, netUsage{Up: 840e6}, netOf(r.entries(books.Filter{})))
}

func TestAJumpThatGatewaysTookBackStaysUnbilled(t *testing.T) {
	for name, hearers := range map[string]func(r *trip, reading int) []*site{
		"both hear everything": func(r *trip, _ int) []*site { return []*site{r.a, r.b} },
		"it moves on its return": func(r *trip, reading int) []*site {
			return map[bool][]*site{true: {r.a}, false: {r.b}}[reading < 8]
		},
		"it moves after its return": func(r *trip, reading int) []*site {
			return map[bool][]*site{true: {r.a}, false: {r.b}}[reading < 11]
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := &trip{a: newSite(t, "a", billing.ByProcessing, 0), b: newSite(t, "b", billing.ByProcessing, 0), clock: dawn.Add, source: &billing.Source{Name: "counter", Cumulative: true}}
			r.territory = newTerritory(t, 0, nil, r.a, r.b)
			for i, megabytes := range rising(1000, 14) {
				if 4 <= i && i < 8 {
					megabytes += 20_000
				}
				for _, g := range hearers(r, i) {
					r.send(g, r.now, megabytes)
				}
				r.wait(2 * time.Minute)
			}
			r.wait(time.Hour)
			require.Equal(t, name != "it moves on its return", r.a.withdrew())
			require.Equal(t, netUsage{Up: 130e6}, netOf(r.entries(books.Filter{})))
		})
	}
}
