package config

import (
	"errors"
	"strconv"
	"strings"

	"github.com/meterd/meterd/billing"
)

const spreadingType = "auto|true|false"

// spreading is billing.spread as a flag. It is a boolean with a third value, which is the default.
type spreading struct{ *billing.Settings }

func (spreading) Type() string { return spreadingType }

func (s spreading) String() string {
	if s.SpreadLong {
		return "auto"
	}
	return strconv.FormatBool(s.Spread)
}

func (s spreading) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	all, err := strconv.ParseBool(text)
	if err != nil && text != "auto" {
		return errors.New("it must be auto, true or false")
	}
	s.Spread, s.SpreadLong = all, text == "auto"
	return nil
}
