package parse

import (
	"errors"
	"regexp"
	"strings"
)

// rated tells bits from bytes by the case of a lone b, as in Mb/s and MB/s.
var rated = regexp.MustCompile(`^([\d.]+\s*(?i:[kmgt]i?)?)\s*(?:((?i:bits?(?:/s|/sec|ps)?)|bps|b/s|b/sec|bE)|((?i:bytes?(?:/s|/sec))|Bps|B/s|B/sec))$`)

// BitRate reads bits a second, such as 10Gbit/s, 100Mbps or 12.5MB/s.
func BitRate(s string) (uint64, error) {
	if parts := rated.FindStringSubmatch(s); parts != nil {
		n, err := Size(strings.TrimSpace(parts[1]))
		if inBytes := parts[3] != ""; err == nil && !inBytes {
			return n, nil
		} else if err == nil && n < 1<<61 {
			return 8 * n, nil
		}
	}
	return 0, errors.New("it must be a speed with a unit, such as 10Gbit/s, 100Mbps or 12.5MB/s")
}
