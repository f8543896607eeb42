package access

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/storage/kv"
)

// customersTokens issues some, and returns the secret of the last.
func customersTokens(t testing.TB, count int) (*Tokens, string) {
	db, err := kv.Open(t.TempDir(), kv.Options{Format: 1})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	registry, err := Open(db)
	require.NoError(t, err)
	var names []string
	for i := range count {
		names = append(names, fmt.Sprint("portal-", i))
	}
	secrets, err := registry.issue(Credential{Kind: Token, Customer: "acme"}, names)
	require.NoError(t, err)
	return NewTokens(registry, ""), secrets[count-1]
}

func TestATokenIsFoundWithoutListingTheOthers(t *testing.T) {
	allocations := func(count int) float64 {
		tokens, secret := customersTokens(t, count)
		caller, err := tokens.Identify(secret)
		require.NoError(t, err)
		require.Equal(t, Caller{Name: fmt.Sprint("portal-", count-1), Customer: "acme", Scope: Customers}, caller)
		return testing.AllocsPerRun(1000, func() { _, _ = tokens.Identify(secret) })
	}
	require.Equal(t, allocations(1), allocations(10_000))
}

func BenchmarkIdentify(b *testing.B) {
	for _, count := range []int{1, 10_000} {
		b.Run(fmt.Sprint(count, " tokens"), func(b *testing.B) {
			tokens, secret := customersTokens(b, count)
			for b.Loop() {
				if _, err := tokens.Identify(secret); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestEachCallerIsWithinItsScopeAndTheWiderOnes(t *testing.T) {
	for held, want := range map[Scope][]Scope{
		0: {Anyone}, Customers: {Anyone, Customers}, Readers: {Anyone, Customers, Readers}, Admins: {Anyone, Customers, Readers, Admins},
	} {
		var within []Scope
		for scope := range Admins + 1 {
			if (Caller{Scope: held}).May(scope) == nil {
				within = append(within, scope)
			}
		}
		require.Equal(t, want, within)
	}
	require.False(t, Caller{}.Sees(""), "the devices that no one owns")
}
