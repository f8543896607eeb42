package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/meterd/meterd/ingest"
)

// Subscriptions returns the filters that bring every route's messages. It leaves out one that
// the others cover, since some brokers send a message once for each filter that matches.
func Subscriptions(routes []Route) (filters []string) {
	for _, route := range routes {
		filters = append(filters, route.Topic)
	}
	for i := 0; i < len(filters); {
		if others := slices.Delete(slices.Clone(filters), i, i+1); covered(filters[i], others) {
			filters = others
		} else {
			i++
		}
	}
	return filters
}

// CheckConfinable says why credentials could not keep a device from publishing as another.
func CheckConfinable(routes []Route) error {
	for i, route := range routes {
		switch name := route.Source.Name; {
		case route.IDLevel == 0 && name == "":
			return errors.New("mqtt.topic is not known to carry the device's id; name its level with mqtt.id_level")
		case route.IDLevel == 0:
			return fmt.Errorf("the topic of source %q is not known to carry the device's id; name its level with id_level", name)
		}
		for _, earlier := range routes[:i] {
			if earlier.IDLevel != route.IDLevel && overlap(earlier.Topic, route.Topic) {
				return fmt.Errorf("sources %q and %q share topics but have the id at different levels, so one device could publish as another", earlier.Source.Name, route.Source.Name)
			}
		}
	}
	return nil
}

// covered reports whether each topic that filter matches is matched by one of the others.
// It tries the hardest topics: those with a level that no filter names in place of each wildcard.
func covered(filter string, others []string) bool {
	const unnamed = "\x00"
	taken := func(topic string) bool {
		return slices.ContainsFunc(others, func(other string) bool { return ingest.MatchTopic(other, topic) })
	}
	stem, open := strings.CutSuffix(strings.ReplaceAll(filter, "+", unnamed), "#")
	if !open {
		return taken(stem)
	}
	if stem != "" && !taken(strings.TrimSuffix(stem, "/")) {
		return false
	}
	mostLevels := 0
	for _, other := range others {
		mostLevels = max(mostLevels, 1+strings.Count(other, "/"))
	}
	for extra := range mostLevels + 1 {
		if !taken(stem + strings.Repeat(unnamed+"/", extra) + unnamed) {
			return false
		}
	}
	return true
}

// overlap reports whether some topic matches both filters.
func overlap(a, b string) bool {
	first, second := strings.Split(a, "/"), strings.Split(b, "/")
	if len(first) > len(second) {
		first, second = second, first
	}
	for i, level := range first {
		switch other := second[i]; {
		case level == "#" || other == "#":
			return true
		case level != other && level != "+" && other != "+":
			return false
		}
	}
	return len(first) == len(second) || second[len(first)] == "#"
}
