package ingest

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/agnivade/levenshtein"
	"github.com/tidwall/gjson"
)

// Where an absent count is 0, a mistyped path looks like an idle device. So a path is in doubt until it has matched once.

// doubt is what a decoder has seen of one count's path.
type doubt struct {
	matched atomic.Bool
	// zeros counts the records that lacked the path until then.
	zeros atomic.Int64
}

var countFields = [...]field{upField, downField}

// checkAbsent fails for a record that lacks a doubtful path, and has an unread one that was clearly meant.
func (d *decoder) checkAbsent(record gjson.Result, found *fields) (err error) {
	for i, f := range countFields {
		switch doubt := &d.doubts[i]; {
		case d.paths[f] == "" || d.required[f] || doubt.matched.Load():
		case found[f].Exists():
			doubt.matched.Store(true)
		default:
			if meant := d.meantBy(d.paths[f], record); meant != "" {
				err = fmt.Errorf("the path %q (%s) matches nothing, and the record has %.100q; correct the setting", d.paths[f], d.setting(settingNames[f]), meant)
			} else {
				doubt.zeros.Add(1)
			}
		}
	}
	return err
}

// meantBy returns the record's unread path that a typed one is a slip for, or "".
func (d *decoder) meantBy(typed string, record gjson.Result) string {
	paths := pathSet{}
	paths.add("", record, nil)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if !slices.Contains(d.paths[:], path) && isSlip(typed, path) {
			return path
		}
	}
	return ""
}

var wordPattern = regexp.MustCompile(`\p{Lu}?\p{Ll}+|\p{Lu}+|\pL+|\d+`)

// isSlip reports that two paths have the same letters and numbers, or differ by one letter of a long word.
// It is stricter than a suggestion need be, since wan_tx and lan_tx, or eth0 and eth1, are different counts.
func isSlip(a, b string) bool {
	const longWord = 5
	wordsA, numbersA := splitPath(a)
	wordsB, numbersB := splitPath(b)
	if !slices.Equal(numbersA, numbersB) {
		return false
	}
	letters := func(words []string) []rune { return slices.Sorted(slices.Values([]rune(strings.Join(words, "")))) }
	return slices.Equal(letters(wordsA), letters(wordsB)) || slices.EqualFunc(wordsA, wordsB, func(a, b string) bool {
		return a == b || max(len(a), len(b)) >= longWord && levenshtein.ComputeDistance(a, b) == 1
	})
}

// splitPath gives the words in lower case.
func splitPath(path string) (words, numbers []string) {
	for _, word := range wordPattern.FindAllString(path, -1) {
		if unicode.IsDigit(rune(word[0])) {
			numbers = append(numbers, word)
		} else {
			words = append(words, strings.ToLower(word))
		}
	}
	return words, numbers
}

// NeverMatched describes each count's path that has matched nothing so far, and was read as 0 in at least so many records.
func (r *Router) NeverMatched(records int64) (problems []string) {
	for route, d := range r.decoders {
		for i, f := range countFields {
			if zeros := d.doubts[i].zeros.Load(); zeros >= records && !d.doubts[i].matched.Load() {
				problems = append(problems, fmt.Sprintf(`the path %q (%s) has matched in none of %d records on %s, so they bill 0 for it; correct it, or make it "" if no device sends it`,
					d.paths[f], d.setting(settingNames[f]), zeros, r.filters[route]))
			}
		}
	}
	return problems
}
