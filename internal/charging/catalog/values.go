package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/meterd/meterd/internal/books"
)

// maxNameLength bounds an id, a name or a pattern, in bytes.
const maxNameLength = 1024

func parseName(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("it must not be empty")
	case len(text) > maxNameLength:
		return "", fmt.Errorf("it is longer than %d bytes", maxNameLength)
	case strings.ContainsRune(text, utf8.RuneError):
		return "", errors.New("it is not Unicode text; save the file as UTF-8")
	case strings.ContainsFunc(text, unicode.IsControl):
		return "", errors.New("it must be one line, without control characters")
	}
	return text, nil
}

func parseZone(name string) (*time.Location, error) {
	zone, err := books.ParseZone(name)
	if err != nil || name == "" {
		return nil, errors.New("it must name a zone, such as Asia/Shanghai or UTC")
	}
	return zone, nil
}

var currencyCode = regexp.MustCompile(`^[A-Za-z]{3}$`)

func parseCurrency(text string) (string, error) {
	if !currencyCode.MatchString(text) {
		return "", errors.New("it must be three letters, such as CNY")
	}
	return strings.ToUpper(text), nil
}

func parseChoice[T any](choices map[string]T, hint string) func(string) (T, error) {
	return func(text string) (T, error) {
		choice, known := choices[strings.ToLower(text)]
		if !known {
			return choice, errors.New("it must be " + hint)
		}
		return choice, nil
	}
}
