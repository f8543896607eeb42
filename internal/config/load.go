package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/parse"
)

const (
	// DefaultFile is read, if it can be, unless --config names another.
	DefaultFile = "/etc/meterd/meterd.toml"
	// CentralFile has the settings of a packaged central.
	CentralFile = "/etc/meterd/central.toml"
)

const (
	variablePrefix = "METERD_"
	configVariable = variablePrefix + "CONFIG"
)

// ErrInvalid marks every fault in the settings.
var ErrInvalid = errors.New("bad configuration")

// Loader reads the settings of one command, as often as asked.
type Loader struct {
	// Role chooses the defaults.
	Role Role
	// DefaultFile is read, if it can be, unless --config names another.
	DefaultFile string
	file        *string
	// given holds the flags' text, which is applied last.
	given map[string]string
	// keys holds the setting's key for each flag.
	keys map[string]string
}

// recorder checks a flag at once, and keeps its text for Load.
type recorder struct {
	pflag.Value
	record func(string)
}

func (r recorder) Set(text string) error {
	r.record(text)
	return parse.WithLookalike(r.Value.Set(text), text)
}

// NewLoader adds --config and the role's settings to flags.
func NewLoader(role Role, flags *pflag.FlagSet) *Loader {
	l := &Loader{Role: role, DefaultFile: DefaultFile, given: map[string]string{}, keys: map[string]string{}}
	l.file = flags.String("config", "", "settings file (default "+DefaultFile+")")
	for _, s := range Default(role).Settings() {
		if s.Roles&role == 0 {
			continue
		}
		value := recorder{s.Value, func(text string) { l.given[s.Key] = text }}
		if flag := flags.VarPF(value, s.Flag(), "", s.Help); s.Value.Type() == "bool" || s.Value.Type() == spreadingType {
			flag.NoOptDefVal = "true"
		}
		l.keys[s.Flag()] = s.Key
		if s.Key == "billing.window" {
			flags.Var(value, "window", "short for --billing-window")
			l.keys["window"] = s.Key
		}
	}
	return l
}

// KeyOf returns the key of the setting that a flag sets, or "" for a flag of the command's own.
func (l *Loader) KeyOf(flag string) string { return l.keys[flag] }

// Load reads the file, the variables and the flags, and checks the result.
func (l *Loader) Load() (*Config, error) {
	c := Default(l.Role)
	err := l.apply(c)
	if err == nil {
		err = c.finish(l.Role)
	}
	// Other commands read the gateway's settings too, as users who may not read its join file.
	if err == nil && c.Join != "" && l.Role&(Gateway|Recovering) != 0 {
		err = c.applyJoin()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return c, nil
}

// Reload is Load for a running gateway. It refuses a change that needs a restart if that alters what the new
// tariffs or paths mean: an allowance for another window, say, or counters that would be billed as deltas.
func (l *Loader) Reload(running *Config) (*Config, error) {
	next, err := l.Load()
	if err != nil {
		return nil, err
	}
	fixed, was := []string{"billing.window"}, running.Settings()
	if !next.HasSources() && !running.HasSources() {
		fixed = append(fixed, "payload.mode", "payload.counter_bits", "mqtt.topic")
	}
	for i, s := range next.Settings() {
		if slices.Contains(fixed, s.Key) && s.Shown() != was[i].Shown() {
			return nil, fmt.Errorf("%w: %s has changed from %s to %s, which needs a restart", ErrInvalid, s.Key, was[i].Shown(), s.Shown())
		}
	}
	return next, nil
}

func (l *Loader) apply(c *Config) error {
	named := cmp.Or(*l.file, os.Getenv(configVariable))
	err := c.readFile(cmp.Or(named, l.DefaultFile))
	if err != nil && (named != "" || !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission)) {
		return err
	}
	if err := c.readVariables(); err != nil {
		return err
	}
	for _, s := range c.Settings() {
		if text, ok := l.given[s.Key]; ok {
			c.sources[s.Key] = "--" + s.Flag()
			if err := s.Value.Set(text); err != nil {
				return fmt.Errorf("--%s: %w", s.Flag(), err)
			}
		}
	}
	return nil
}

func (c *Config) readVariables() error {
	byName, names := map[string]Setting{}, []string{configVariable}
	for _, s := range c.Settings() {
		byName[s.Variable()] = s
		names = append(names, s.Variable())
		if s.Key == "billing.window" {
			byName[variablePrefix+"WINDOW"] = s
		}
	}
	for _, pair := range os.Environ() {
		name, text, _ := strings.Cut(pair, "=")
		if !strings.HasPrefix(name, variablePrefix) || name == configVariable {
			continue
		}
		if s, known := byName[name]; known {
			c.sources[s.Key] = name
			if err := s.Value.Set(text); err != nil {
				return fmt.Errorf("%s: %w", name, parse.WithLookalike(err, text))
			}
		} else if err := refuseVariable(name, names); err != nil {
			return err
		}
	}
	return nil
}

// refuseVariable leaves alone a name that is unlike any known one: container platforms and scripts make up their own.
func refuseVariable(name string, known []string) error {
	if !slices.ContainsFunc(known, func(k string) bool { return levenshtein.ComputeDistance(name, k) <= 3 }) {
		return nil
	}
	if meant := parse.Nearest(name, known); meant != "" {
		return fmt.Errorf("unknown variable %s; did you mean %s?", name, meant)
	}
	return fmt.Errorf("unknown variable %s", name)
}

// finish derives the composite settings, and checks those that depend on each other.
func (c *Config) finish(role Role) error {
	b := &c.Billing
	c.Mapping.MaxPayload = int(c.maxPayload)
	c.Addr = cmp.Or(c.Addr, c.GRPCListen)
	simple := billing.DefaultTariff()
	changed := c.allowance != simple.Tiers[0].Above || !c.price.Equal(simple.Tiers[0].PricePerMB) || c.currency != simple.Currency
	fromTables := c.sources["tariff"] != ""
	switch {
	case fromTables && changed:
		return errors.New("billing.allowance, price_per_mb and currency have no effect beside [[tariff]]; use one or the other")
	case b.Window%time.Millisecond != 0:
		return errors.New("billing.window must be a whole number of milliseconds")
	case b.ForgetAfter < b.MaxBacklog || b.ForgetAfter < c.Retention.Evidence:
		return errors.New("billing.forget_after must be at least billing.max_backlog and retention.evidence")
	case c.Retention.Entries < c.Retention.Evidence:
		return errors.New("retention.entries must be at least retention.evidence")
	}
	if err := c.finishSources(role); err != nil {
		return err
	}
	if err := c.finishAlerts(); err != nil || fromTables {
		return err
	}
	simple.Currency, simple.Tiers = strings.ToUpper(c.currency), []billing.Tier{{Above: c.allowance, PricePerMB: c.price}}
	b.Tariffs = billing.Tariffs{simple}
	if fault, ok := errors.AsType[*billing.TariffError](b.Tariffs.Validate()); ok {
		return fmt.Errorf("billing.price_per_mb or billing.currency: %s", fault.Problem)
	}
	return nil
}
