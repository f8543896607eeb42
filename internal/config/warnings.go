package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
)

// Warnings describes what is valid in the settings, but cannot be what was meant: each tariff that can never apply.
func (c *Config) Warnings() (warnings []string) {
	tariffs := c.Billing.Tariffs
	applies, inForce := make([]bool, len(tariffs)), make([]bool, len(tariffs))
	takenBy := make([]map[string]bool, len(tariffs))
	for i := range takenBy {
		takenBy[i] = map[string]bool{}
	}
	for _, start := range turningPoints(tariffs, c.Billing.Window) {
		versions := versionsAt(tariffs, start)
		var ids idSearch
		for _, v := range versions {
			ids.add(v.patterns)
			inForce[v.index] = true
			if applies[v.index] {
				continue
			}
			var takers []int
			applies[v.index], takers = ids.reachesLast(c.Mapping.MaxIDLength)
			for _, taker := range takers {
				takenBy[v.index][fmt.Sprintf("%q", tariffs[versions[taker].index].Name)] = true
			}
		}
	}
	for i, t := range tariffs {
		var cause string
		switch {
		case applies[i]:
			continue
		case !inForce[i]:
			cause = "its next version begins before any window has started"
		case len(takenBy[i]) == 0:
			cause = fmt.Sprintf("its devices match no valid id; one has up to %d bytes, and no control characters", c.Mapping.MaxIDLength)
		default:
			takers := strings.Join(slices.Sorted(maps.Keys(takenBy[i])), " or ")
			cause = fmt.Sprintf("all of its devices go to %s, listed before it; the first name that matches applies", takers)
		}
		warnings = append(warnings, fmt.Sprintf("tariff %d (%q) can never apply: %s", i+1, t.Name, cause))
	}
	return warnings
}

// turningPoints returns the start of the first window of each version. The choice of a tariff changes only there.
func turningPoints(tariffs billing.Tariffs, window time.Duration) []time.Time {
	starts := []time.Time{{}}
	epoch := time.Unix(0, 0)
	// Windows count from 1970, but Truncate counts from year 1.
	offset := epoch.Sub(epoch.Truncate(window))
	for _, t := range tariffs {
		if !t.From.IsZero() {
			starts = append(starts, t.From.Add(window-time.Nanosecond-offset).Truncate(window).Add(offset))
		}
	}
	slices.SortFunc(starts, time.Time.Compare)
	return slices.CompactFunc(starts, time.Time.Equal)
}

// version is a tariff's place in the list, and the patterns that it has or keeps from the version before.
type version struct {
	index    int
	patterns []string
}

// versionsAt returns the versions in force for a window, in the order that the meter tries them.
func versionsAt(tariffs billing.Tariffs, start time.Time) (versions []version) {
	var names []string
	begun := map[string][]int{}
	for i, t := range tariffs {
		if !slices.Contains(names, t.Name) {
			names = append(names, t.Name)
		}
		if !t.From.After(start) {
			begun[t.Name] = append(begun[t.Name], i)
		}
	}
	for _, name := range names {
		if len(begun[name]) == 0 {
			continue
		}
		slices.SortFunc(begun[name], func(a, b int) int { return tariffs[a].From.Compare(tariffs[b].From) })
		latest := version{patterns: []string{"*"}}
		for _, i := range begun[name] {
			latest.index = i
			if len(tariffs[i].Devices) > 0 {
				latest.patterns = tariffs[i].Devices
			}
		}
		versions = append(versions, latest)
	}
	return versions
}
