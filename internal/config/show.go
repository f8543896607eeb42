package config

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Source says where a setting's value came from.
func (c *Config) Source(key string) string { return cmp.Or(c.sources[key], "default") }

// NamesTariffs reports whether any price was given, as against left to the default.
func (c *Config) NamesTariffs() bool {
	return cmp.Or(c.sources["tariff"], c.sources["billing.allowance"], c.sources["billing.price_per_mb"], c.sources["billing.currency"]) != ""
}

var passwordParam = regexp.MustCompile(`(?i)(password=)[^&]*`)

// Shown is the setting's value, without any credentials that a URL holds.
func (s Setting) Shown() string {
	if address, err := url.Parse(s.Value.String()); s.Key == "alerts.webhook" && err == nil && address.Host != "" {
		return address.Scheme + "://" + address.Host + "/***" // Many services put a token in the path.
	}
	if !strings.HasSuffix(s.Key, ".url") {
		return s.Value.String()
	}
	// The URL is not parsed: a password may be the very thing that makes it malformed.
	parts := strings.Split(passwordParam.ReplaceAllString(s.Value.String(), "${1}***"), "://")
	for i, part := range parts {
		if at := strings.LastIndex(part, "@"); at >= 0 {
			parts[i] = "***" + part[at:]
		}
	}
	return strings.Join(parts, "://")
}

// Example is a settings file for a gateway or central, with every key commented out at its default.
func Example(role Role) string {
	var sections []string
	text := map[string]string{}
	for _, s := range Default(role).Settings() {
		if s.Roles&role == 0 {
			continue
		}
		section, key, nested := strings.Cut(s.Key, ".")
		if !nested {
			section, key = "", section
		}
		if text[section] == "" {
			sections = append(sections, section)
		}
		value := s.Value.String()
		if kind := s.Value.Type(); kind != "int" && kind != "bool" {
			value = strconv.Quote(value)
		}
		text[section] += fmt.Sprintf("## %s\n# %s = %s\n", s.Help, key, value)
	}
	check := "meterd config check --config FILE"
	if role == Central {
		check += " --central"
	}
	example := "## meterd's settings, at their defaults. After a change, run: " + check + "\n\n" + text[""]
	for _, section := range sections[1:] {
		example += "\n[" + section + "]\n" + text[section]
	}
	if role == Gateway {
		example += `
## Devices of several kinds need a [[source]] each, in place of mqtt.topic and [payload]. A source takes name,
## topic, id_level, spread and every key of [payload]. Try one with: meterd config try --topic TOPIC PAYLOAD
## [[source]]
## topic = "routers/+/stats"
## mode = "cumulative"
## device_id = "topic:2"

## An alert fires once for each device and period. It takes amount, bytes or allowance with per, or else silent.
## [[alert]]
## name = "runaway"
## per = "day"
## amount = "50.00"

## Tariffs replace billing.allowance, price_per_mb and currency. A reload puts them in force.
# [[tariff]]
# name = "standard"
# currency = "CNY"
# tiers = [{ above = "100MB", price_per_mb = "0.01" }]
`
	}
	return example
}
