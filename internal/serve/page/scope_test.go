package page

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/serve/access"
)

func TestACacheNeverGivesOneCallersAnswerToAnother(t *testing.T) {
	answers := newCache[string, access.Caller](newLoads(), 1)
	ask := func(caller access.Caller) (access.Caller, error) {
		r := httptest.NewRequestWithContext(access.WithCaller(t.Context(), caller), http.MethodGet, "/", nil)
		return answers.get(newVisit(r), "key", func(ctx context.Context) (access.Caller, error) { return access.CallerOf(ctx), nil })
	}
	callers := []access.Caller{{Scope: access.Readers}, {Customer: "acme", Scope: access.Customers}, {Customer: "other", Scope: access.Customers}}
	for _, caller := range callers {
		workedFor, err := ask(caller)
		require.NoError(t, err)
		require.Equal(t, caller, workedFor)
	}
	// An answer this quick is not kept for long, so only the slots show that each caller has one.
	require.Equal(t, []int{1, 2}, []int{answers.staff.slots.Len(), answers.customers.slots.Len()})
}
