package parse

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest asks whether a known name was meant by an unknown one. If none is near, it returns otherwise.
func Suggest(name string, known []string, otherwise string) string {
	if meant := Nearest(name, known); meant != "" {
		return fmt.Sprintf("did you mean %q?", meant)
	}
	return otherwise
}

// Nearest returns the known name that name is a slip for, or "". A slip is a typo, or a key outside its section.
func Nearest(name string, known []string) (meant string) {
	section, key := SplitKey(name)
	inKnownSection := slices.ContainsFunc(known, func(k string) bool { return strings.HasPrefix(k, section+".") })
	best := 0
	for _, candidate := range known {
		cost, near := typos(name, candidate)
		cost *= 2 // A misplaced key costs half a typo.
		if _, candidateKey := SplitKey(candidate); !near && (section == "" || inKnownSection) {
			cost, near = typos(key, candidateKey)
			cost = 2*cost + 1
		}
		if near && (meant == "" || cost < best) {
			meant, best = candidate, cost
		}
	}
	return meant
}

// SplitKey divides a dotted name at its last dot.
func SplitKey(name string) (section, key string) {
	dot := strings.LastIndex(name, ".")
	return name[:max(dot, 0)], name[dot+1:]
}

var dashed = strings.NewReplacer(".", "-", "_", "-")

// typos counts the edits from typed to known. They are near with one edit for each three letters, and two at most.
// The words that both begin with do not count as letters, or every key would be near the others of its section.
func typos(typed, known string) (edits int, near bool) {
	const mostEdits = 2
	typed, known = dashed.Replace(strings.ToLower(typed)), dashed.Replace(strings.ToLower(known))
	for {
		word, rest, more := strings.Cut(typed, "-")
		if !more || !strings.HasPrefix(known, word+"-") {
			break
		}
		typed, known = rest, known[len(word)+1:]
	}
	if strings.HasPrefix(known, typed+"-") {
		return mostEdits, true // The last words were left off, as in "price" for "price_per_mb".
	}
	edits = levenshtein.ComputeDistance(typed, known)
	if edits == 2 && slices.Equal(slices.Sorted(slices.Values([]rune(typed))), slices.Sorted(slices.Values([]rune(known)))) {
		edits = 1 // Two letters changed places.
	}
	return edits, edits <= min(max(len(typed)/3, 1), mostEdits)
}
