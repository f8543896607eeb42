package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/parse"
)

// Warnings describes what is valid in the settings, but cannot be what was meant.
func (c *Config) Warnings() []string {
	warnings := c.idleTariffs()
	if c.Backup.Dir == "" && c.Backup != Default(Central).Backup {
		warnings = append(warnings, "backup.interval and backup.keep have no effect without backup.dir")
	}
	if c.Backup.Dir != "" && isInside(c.Backup.Dir, c.DataDir) {
		warnings = append(warnings, "backup.dir is inside the data directory, so the backups would be lost with it")
	}
	return warnings
}

// isInside goes by the paths alone, and follows no links.
func isInside(path, dir string) bool {
	path, pathErr := filepath.Abs(path)
	dir, dirErr := filepath.Abs(dir)
	relative, err := filepath.Rel(dir, path)
	return errors.Join(pathErr, dirErr, err) == nil && filepath.IsLocal(relative)
}

// idleTariffs describes each tariff that plainly can never apply.
// It compares one pattern with another, so it misses a pattern that only several others cover together.
func (c *Config) idleTariffs() (warnings []string) {
	tariffs := c.Billing.Tariffs
	applies, takenBy := make([]bool, len(tariffs)), make([][]string, len(tariffs))
	for _, start := range turningPoints(tariffs, c.Billing.Window) {
		versions := versionsAt(tariffs, start)
		for i, v := range versions {
			for _, pattern := range v.patterns {
				if applies[v.index] {
					break
				}
				taker := slices.IndexFunc(versions[:i], func(earlier version) bool { return earlier.takes(pattern) })
				if applies[v.index] = taker < 0; taker >= 0 {
					takenBy[v.index] = append(takenBy[v.index], strconv.Quote(tariffs[versions[taker].index].Name))
				}
			}
		}
	}
	for i, t := range tariffs {
		cause := "its next version begins before any window has started"
		if takers := slices.Compact(slices.Sorted(slices.Values(takenBy[i]))); takers != nil {
			cause = fmt.Sprintf("all of its devices go to %s, listed before it; the first name that matches applies", strings.Join(takers, " or "))
		}
		if !applies[i] {
			warnings = append(warnings, fmt.Sprintf("tariff %d (%q) can never apply: %s", i+1, t.Name, cause))
		}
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

// oneCharacter finds the classes and the escapes of a pattern.
var oneCharacter = regexp.MustCompile(`\\.|\[(\\.|[^\]\\])*\]`)

// takes reports whether one of the version's patterns plainly matches every id that another pattern does.
// It matches the other as if that were an id, which is sound where only a star can take a wildcard.
func (v version) takes(pattern string) bool {
	isID, asID := !strings.ContainsAny(pattern, parse.Wildcards), oneCharacter.ReplaceAllString(pattern, "?")
	return slices.Contains(v.patterns, pattern) || slices.ContainsFunc(v.patterns, func(own string) bool {
		return (isID || !strings.ContainsAny(own, `?[\`)) && parse.Match(own, asID)
	})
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
