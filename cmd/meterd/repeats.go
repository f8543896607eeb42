package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/pflag"
)

// checkRepeats refuses a flag that takes one value and was given two, since pflag would keep only the last.
// A setting or the format gets a warning instead: units and wrappers override those by giving them again.
// The messages leave the values out, since a URL may hold a password.
func (c *command) checkRepeats(commandLine []string) error {
	flags := pflag.NewFlagSet(c.Name(), pflag.ContinueOnError)
	flags.AddFlagSet(c.Flags())
	given := map[string]string{}
	return flags.ParseAll(commandLine, func(flag *pflag.Flag, value string) error {
		setting := c.loader.KeyOf(flag.Name) // Two flags may set one setting.
		name := cmp.Or(setting, flag.Name)
		earlier, repeated := given[name]
		given[name] = value
		_, takesSeveral := flag.Value.(pflag.SliceValue)
		switch {
		case !repeated || earlier == value || takesSeveral:
		case setting != "" || name == "config" || name == "format":
			c.note(fmt.Sprintf("warning: --%s is given more than once; the last one applies", flag.Name))
		default:
			return fmt.Errorf("--%s takes one value, but was given more; run the command once for each", flag.Name)
		}
		return nil
	})
}
