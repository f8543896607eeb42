package central

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/central/fleet"
)

// cutWindows gives a problem for each length of window that gateways use and the catalog's midnights cut.
func (s *Central) cutWindows(members []*fleet.Member) (problems []string) {
	newest := s.settler.Current().Catalog
	if newest == nil {
		return nil
	}
	users := map[time.Duration][]string{}
	for _, m := range members {
		if m.Awaited() && m.Window > 0 {
			users[m.Window] = append(users[m.Window], m.ID)
		}
	}
	for _, window := range slices.Sorted(maps.Keys(users)) {
		if err := newest.CheckWindow(window, time.Now()); err != nil {
			gateways := users[window][0]
			if others := len(users[window]) - 1; others > 0 {
				gateways += fmt.Sprintf(" and %d more", others)
			}
			problems = append(problems, gateways+": "+err.Error())
		}
	}
	return problems
}
