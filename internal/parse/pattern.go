package parse

import (
	"path"
	"slices"
	"strings"
)

// Wildcards are the characters that make a text a pattern.
const Wildcards = `*?[\`

// WellFormed reports whether [Match] can read a pattern.
func WellFormed(pattern string) bool {
	_, err := path.Match(pattern, "")
	return err == nil
}

// Match is path.Match, with a slash as an ordinary character. A malformed pattern matches nothing.
func Match(pattern, id string) bool {
	// An id has no control characters, so one can stand in for the slash that path.Match would stop at.
	matched, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x01"), strings.ReplaceAll(id, "/", "\x01"))
	return matched
}

// MatchAny reports whether one of the patterns matches.
func MatchAny(patterns []string, id string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return Match(pattern, id) })
}
