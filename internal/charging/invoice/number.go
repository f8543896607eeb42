package invoice

import "fmt"

// Number numbers a month's new documents in their order, after those that it was given before: 2026-03-0003.
// A mark, if there is one, ends each number: 2026-03-0003-K7QF2MXA.
func Number(documents []Invoice, given int, mark string) {
	for i := range documents {
		v := &documents[i]
		if v.Number = fmt.Sprintf("%s-%04d", v.Month, given+i+1); mark != "" {
			v.Number += "-" + mark
		}
	}
}
