package config

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/shopspring/decimal"
	"github.com/spf13/pflag"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/parse"
)

// value is a setting of any type, as a flag.
type value[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v value[T]) Type() string   { return v.kind }
func (v value[T]) String() string { return v.format(*v.target) }

func (v value[T]) Set(text string) error {
	parsed, err := v.parse(strings.TrimSpace(text))
	if err == nil {
		*v.target = parsed
	}
	return err
}

func text(target *string, check func(string) error) pflag.Value {
	return value[string]{target, "string", func(s string) (string, error) {
		if check == nil {
			return s, nil
		}
		return s, check(s)
	}, func(s string) string { return s }}
}

func choice[T ~string](target *T, choices ...T) pflag.Value {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	return value[T]{target, strings.Join(names, "|"), func(s string) (T, error) {
		s = strings.ToLower(s)
		if !slices.Contains(names, s) {
			return "", fmt.Errorf("it must be one of %s", strings.Join(names, ", "))
		}
		return T(s), nil
	}, func(c T) string { return string(c) }}
}

func boolean(target *bool) pflag.Value {
	return value[bool]{target, "bool", func(s string) (bool, error) {
		b, err := strconv.ParseBool(s)
		if err != nil {
			return false, errors.New("it must be true or false")
		}
		return b, nil
	}, strconv.FormatBool}
}

func level(target *slog.Level) pflag.Value {
	return value[slog.Level]{target, "level", func(s string) (l slog.Level, err error) {
		err = l.UnmarshalText([]byte(s))
		return l, err
	}, func(l slog.Level) string { return strings.ToLower(l.String()) }}
}

func bounded[T int | int64 | uint64 | time.Duration](target *T, kind string, low, high T, parse func(string) (T, error), format func(T) string) pflag.Value {
	return value[T]{target, kind, func(s string) (T, error) {
		n, err := parse(s)
		switch {
		case err == nil && n < low:
			err = fmt.Errorf("it must be at least %s", format(low))
		case err == nil && n > high:
			err = fmt.Errorf("it must be at most %s", format(high))
		}
		return n, err
	}, format}
}

func whole[T int | int64](target *T, low, high T) pflag.Value {
	return bounded(target, "int", low, high, func(s string) (T, error) {
		n, err := strconv.ParseInt(s, 10, 32)
		if err != nil {
			return 0, errors.New("it must be a whole number below 2^31, in plain digits")
		}
		return T(n), nil
	}, func(n T) string { return strconv.FormatInt(int64(n), 10) })
}

func duration(target *time.Duration, low, high time.Duration) pflag.Value {
	return bounded(target, "duration", low, high, parse.Duration, formatDuration)
}

func size(target *uint64, low, high uint64) pflag.Value {
	return bounded(target, "size", low, high, parse.Size, formatSize)
}

// bitRate refuses a speed so low that it is more likely a typo, which would leave every burst unbilled.
func bitRate(target *uint64) pflag.Value {
	return bounded(target, "speed", 1000, 1e15, parse.BitRate, func(n uint64) string {
		value, prefix := humanize.ComputeSI(float64(n))
		return strconv.FormatFloat(value, 'f', -1, 64) + prefix + "bit/s"
	})
}

func price(target *decimal.Decimal) pflag.Value {
	return value[decimal.Decimal]{target, "decimal", parse.Price, decimal.Decimal.String}
}

func formatDuration(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d > 0 && d%unit.length == 0 {
			return fmt.Sprint(int64(d/unit.length), unit.name)
		}
	}
	return d.String()
}

func formatSize(n uint64) string {
	for _, short := range []string{humanize.Bytes(n), humanize.IBytes(n)} {
		if parsed, err := parse.Size(short); err == nil && parsed == n {
			return strings.NewReplacer(".0 ", "", " ", "").Replace(short)
		}
	}
	return strconv.FormatUint(n, 10)
}

func notEmpty(s string) error {
	if s == "" {
		return errors.New("it must not be empty")
	}
	return nil
}

// localFolder refuses what would become a folder named "~" or "s3:" in the working directory.
func localFolder(s string) error {
	if strings.HasPrefix(s, "~") || strings.Contains(s, "://") {
		return errors.New("it must be a folder's path, with no ~ or URL, such as /mnt/backups")
	}
	return nil
}

func optional(check func(string) error) func(string) error {
	return func(s string) error {
		if s == "" {
			return nil
		}
		return check(s)
	}
}

func address(s string) error {
	_, port, err := net.SplitHostPort(s)
	if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
		return errors.New("it must be a host and a port, such as 127.0.0.1:7420")
	}
	return nil
}

func brokerURL(s string) error {
	_, err := mqttconn.ParseURL(s)
	return err
}

var safeName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

// CheckName refuses a name that would be unsafe in a NATS subject, an MQTT client id or a file name.
func CheckName(name string) error {
	if !safeName.MatchString(name) {
		return errors.New("it must be up to 64 letters, digits, - and _, and start with a letter or digit")
	}
	return nil
}
