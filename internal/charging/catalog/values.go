package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"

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

func parsePrice(text string) (decimal.Decimal, error) {
	const maxPlaces = 30
	// The length is checked first, since reading a long number takes quadratic time.
	if len(text) > 2*maxPlaces {
		return decimal.Zero, errors.New("it has too many digits")
	}
	price, err := decimal.NewFromString(text)
	switch {
	case err != nil:
		return price, errors.New(`it must be a decimal with a point and no currency, such as "0.01"`)
	case price.IsNegative():
		return price, errors.New("it must not be negative")
	case price.Exponent() < -maxPlaces || price.Exponent() > maxPlaces:
		return price, fmt.Errorf("it has over %d places", maxPlaces)
	}
	return price, nil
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
