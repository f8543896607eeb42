package parse

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// lookalike names a character that word processors and web pages put in place of a plain one, or returns "".
func lookalike(r rune) string {
	switch {
	case r == '\u00a0' || r == '\u2007' || r == '\u202f':
		return "a no-break space"
	case r > unicode.MaxASCII && unicode.IsSpace(r):
		return "a special space"
	case unicode.Is(unicode.Cf, r):
		return "an invisible character"
	case '\u2018' <= r && r <= '\u201f':
		return "a curly quote"
	}
	return ""
}

func nameLookalike(r rune) string {
	return fmt.Sprintf("%s, %U; use plain spaces and quotes", lookalike(r), r)
}

// WithLookalike adds to a value's error, if there is one, the first character of the value that only looks plain.
func WithLookalike(err error, value string) error {
	for _, r := range value {
		if err != nil && lookalike(r) != "" {
			return fmt.Errorf("%w; it holds %s", err, nameLookalike(r))
		}
	}
	return err
}

// SyntaxCause says why a TOML parser stopped where rest begins. The parser's own message names only a character's first byte.
func SyntaxCause(rest, message string) string {
	switch met, size := utf8.DecodeRuneInString(rest); {
	case lookalike(met) != "":
		return "there is " + nameLookalike(met)
	case size > 1:
		return fmt.Sprintf("unexpected character %#U; use plain punctuation, and put text in quotes", met)
	case met == utf8.RuneError && size == 1:
		return "it is not Unicode text; save the file as UTF-8"
	case met == '\r' && !strings.HasPrefix(rest, "\r\n"):
		return "a line ends in a carriage return alone; save the file with Unix or Windows line endings"
	}
	return message
}
