package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// slash stands for "/" in patterns and ids, as it does when the meter matches them.
const slash = '\x01'

// searchBudget bounds the steps of one search, since patterns with many stars can need exponentially many.
const searchBudget = 2_000_000

// idSearch looks for an id that only the last of some lists of patterns matches. It runs all patterns side by side,
// as one automaton, so it also sees where several patterns together cover another.
type idSearch struct {
	// steps holds every pattern's steps, one pattern after another.
	steps []step
	// firsts holds the index of each pattern's first step.
	firsts []int
	lists  int
}

// step is a star, the end of a pattern, or else one character.
type step struct {
	list      int
	star, end bool
	// The character is in one of the ranges or, if negated, in none.
	ranges  [][2]rune
	negated bool
}

func (s step) takes(r rune) bool {
	return !s.end && s.negated != slices.ContainsFunc(s.ranges, func(span [2]rune) bool { return span[0] <= r && r <= span[1] })
}

// add appends a list of patterns, which path.Match must have found well formed.
func (s *idSearch) add(patterns []string) {
	for _, pattern := range patterns {
		s.firsts = append(s.firsts, len(s.steps))
		for rest := []rune(strings.ReplaceAll(pattern, "/", string(slash))); len(rest) > 0; {
			var next step
			next, rest = parseStep(rest)
			next.list = s.lists
			s.steps = append(s.steps, next)
		}
		s.steps = append(s.steps, step{list: s.lists, end: true})
	}
	s.lists++
}

func parseStep(pattern []rune) (parsed step, rest []rune) {
	switch pattern[0] {
	case '*', '?':
		return step{star: pattern[0] == '*', negated: true}, pattern[1:]
	case '[':
		return parseClass(pattern[1:])
	}
	literal, rest := unescape(pattern)
	return step{ranges: [][2]rune{{literal, literal}}}, rest
}

func parseClass(rest []rune) (class step, _ []rune) {
	if rest[0] == '^' {
		class.negated, rest = true, rest[1:]
	}
	for rest[0] != ']' {
		var span [2]rune
		span[0], rest = unescape(rest)
		span[1] = span[0]
		if rest[0] == '-' {
			span[1], rest = unescape(rest[1:])
		}
		class.ranges = append(class.ranges, span)
	}
	return class, rest[1:]
}

func unescape(pattern []rune) (literal rune, rest []rune) {
	if pattern[0] == '\\' {
		pattern = pattern[1:]
	}
	return pattern[0], pattern[1:]
}

// reachesLast reports whether some id of up to maxLength characters matches the last list, and none before it.
// If not, it returns the earlier lists that take the last one's ids. A search that runs out of budget says yes.
func (s *idSearch) reachesLast(maxLength int) (reached bool, takers []int) {
	last, budget := s.lists-1, searchBudget
	seen := map[string]bool{}
	// A state is the steps at which the patterns stand after some id, in ascending order.
	states := [][]int{s.pastStars(s.firsts)}
	for range maxLength {
		var longer [][]int
		for _, state := range states {
			for _, r := range s.alphabet(state) {
				budget -= len(state)
				if budget < 0 {
					return true, nil
				}
				next := s.advance(state, r)
				if len(next) == 0 || s.steps[next[len(next)-1]].list != last {
					continue
				}
				matched := s.matched(next)
				if slices.Contains(matched, last) {
					if matched[0] == last {
						return true, nil
					}
					takers = append(takers, matched[0])
				}
				if key := fmt.Sprint(next); !seen[key] {
					seen[key] = true
					longer = append(longer, next)
				}
			}
		}
		states = longer
	}
	return false, takers
}

// matched returns the lists of the patterns that have ended, in ascending order.
func (s *idSearch) matched(state []int) (lists []int) {
	for _, i := range state {
		if s.steps[i].end {
			lists = append(lists, s.steps[i].list)
		}
	}
	return lists
}

func (s *idSearch) advance(state []int, r rune) (next []int) {
	for _, i := range state {
		if s.steps[i].star {
			next = append(next, i)
		} else if s.steps[i].takes(r) {
			next = append(next, i+1)
		}
	}
	return s.pastStars(next)
}

// pastStars adds the steps that follow stars, since a star may match nothing.
func (s *idSearch) pastStars(state []int) (widened []int) {
	for _, i := range state {
		for ; s.steps[i].star; i++ {
			widened = append(widened, i)
		}
		widened = append(widened, i)
	}
	slices.Sort(widened)
	return slices.Compact(widened)
}

// alphabet returns one character that an id may hold from each stretch that the state's steps treat alike.
func (s *idSearch) alphabet(state []int) []rune {
	// These begin the stretches of characters that an id may hold.
	edges := []rune{slash, ' ', '/' + 1, '\u00a0', '\ue000'}
	for _, i := range state {
		for _, span := range s.steps[i].ranges {
			edges = append(edges, span[0], span[1]+1)
		}
	}
	slices.Sort(edges)
	return slices.DeleteFunc(slices.Compact(edges), func(r rune) bool {
		return r != slash && (r == '/' || unicode.IsControl(r) || !utf8.ValidRune(r))
	})
}
