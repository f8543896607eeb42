// Package format writes values in the same way for the commands and the web pages.
package format

import "strings"

// Thousands puts commas in the whole part of a decimal number.
func Thousands(number string) string {
	whole, _, _ := strings.Cut(number, ".")
	first := len(whole) - len(strings.TrimPrefix(whole, "-"))
	for at := len(whole) - 3; at > first; at -= 3 {
		number = number[:at] + "," + number[at:]
	}
	return number
}
