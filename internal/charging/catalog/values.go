package catalog

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/parse"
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

// parseLine is parseName for a text that may be left empty.
func parseLine(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return parseName(text)
}

// parseLines reads a text of several lines, and drops the spaces around each, which a multi-line string has as its indent.
func parseLines(text string) (string, error) {
	const maxLength = 4 * maxNameLength
	if len(text) > maxLength {
		return "", fmt.Errorf("it is longer than %d bytes", maxLength)
	}
	lines := strings.Split(strings.ReplaceAll(text, "\t", " "), "\n")
	for i := range lines {
		if lines[i] = strings.TrimSpace(lines[i]); strings.ContainsFunc(lines[i], unicode.IsControl) {
			return "", errors.New("it must have no control characters but line breaks")
		}
	}
	return strings.Join(lines, "\n"), nil
}

// parseAmount is [parse.Price] for money that may be negative.
func parseAmount(text string) (decimal.Decimal, error) {
	digits, negative := strings.CutPrefix(strings.Replace(text, "\u2212", "-", 1), "-")
	amount, err := parse.Price(digits)
	if negative {
		amount = amount.Neg()
	}
	return amount, err
}

// parsePricePerGB returns the price of a megabyte, which is held to the same number of places as one that was typed.
func parsePricePerGB(text string) (decimal.Decimal, error) {
	price, err := parse.Price(text)
	if err != nil {
		return price, err
	}
	return parse.Price(price.Shift(-3).String())
}

func parseIncrement(text string) (uint64, error) {
	bytes, err := parse.Size(text)
	if err == nil && bytes == 0 {
		return 0, errors.New("it must be above zero; leave it out to price every byte")
	}
	return bytes, err
}

func parseDays(text string) (int, error) {
	const maxDays = 365
	days, err := strconv.Atoi(text)
	if err != nil || days < 0 || days > maxDays {
		return 0, fmt.Errorf("it must be a number from 0 to %d, such as 14", maxDays)
	}
	return days, nil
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
