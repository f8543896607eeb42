package catalog

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestThePastListsDevicesAlikeAsItDoesOneByOne(t *testing.T) {
	const header = "device,customer,tariff,from,until\n"
	was := mustRead(t, plans+owners, header+"kept,acme,fleet,,\nsold,acme,fleet,,\nearlier,acme,fleet,2026-03-10,\nlonger,acme,fleet,,2026-03-10\nlater,acme,fleet,2026-03-25,\n")
	next := mustRead(t, plans+owners, header+"kept,acme,fleet,,\nsold,birch,fleet,,\nearlier,acme,fleet,2026-03-05,\nlonger,acme,fleet,,\nlater,acme,fleet,2026-03-25,\nnew,acme,fleet,,\nby-pattern,birch,fleet,,\n")
	past, from, to := next.Past(at("2026-03-20T12:00:00Z"), was), at("2026-03-01T00:00:00Z"), at("2026-04-01T00:00:00Z")
	oneByOne, alike := map[Assignment]int64{}, map[Assignment]int64{}
	for _, assignments := range past.Listed(from, to, nil) {
		for _, a := range assignments {
			oneByOne[a]++
		}
	}
	for assignments, devices := range past.ListedAlike(from, to, nil) {
		for _, a := range assignments {
			alike[a] += devices
		}
	}
	require.Len(t, oneByOne, 6)
	require.Equal(t, oneByOne, alike)
}
