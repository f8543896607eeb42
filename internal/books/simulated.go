package books

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// SimulatedPrefix starts the id of every simulated device, and of many a real SIM card.
const SimulatedPrefix = "sim-"

// simulatedID matches what package simulate makes: a run, named in base 32, and a number below a million.
var simulatedID = regexp.MustCompile(`^(` + SimulatedPrefix + `[a-z2-7]{6}-)(?:0|[1-9][0-9]{0,5})$`)

// FirstOfRun returns the id of device 0 of the run that a device would belong to, or "" if no run makes such an id.
func FirstOfRun(device string) string {
	if match := simulatedID.FindStringSubmatch(device); match != nil {
		return match[1] + "0"
	}
	return ""
}

// RunsSince returns how far before a month the first device of a run is sought.
func RunsSince(monthStart time.Time) time.Time { return monthStart.AddDate(0, 0, -32) }

// Simulated returns those of a month's devices that are simulated. A real id such as sim-orange-1 has the right shape
// too, so a run counts only with its device 0, which is the first of every run to send. The month's edge, or a closing,
// may have cut that device off, so sentEarlier is asked whether it has entries since [RunsSince].
func Simulated(devices []string, sentEarlier func(first string) (bool, error)) (map[string]bool, error) {
	runs := map[string][]string{}
	for _, device := range devices {
		if first := FirstOfRun(device); first != "" {
			runs[first] = append(runs[first], device)
		}
	}
	simulated := map[string]bool{}
	for first, run := range runs {
		if !slices.Contains(run, first) {
			if sent, err := sentEarlier(first); err != nil {
				return nil, err
			} else if !sent {
				continue
			}
		}
		for _, device := range run {
			simulated[device] = true
		}
	}
	return simulated, nil
}

// simulatedTest returns a test for the simulated devices among a month's totals.
func (s *Statements) simulatedTest(ctx context.Context, r *rules, totals []Total, month Filter) (func(device string) bool, error) {
	if r.byPrefix {
		return func(device string) bool { return strings.HasPrefix(device, SimulatedPrefix) }, nil
	}
	earlier := sync.OnceValues(func() ([]string, error) {
		totals, err := s.books.Totals(ctx, Filter{From: RunsSince(month.From), To: month.From, Within: month.Within}, Grouping{Device: true})
		// A gateway's sums of first devices are fine enough for this period, so only other devices' are cut.
		_, err = AllowPruned(err)
		return devicesOf(totals), err
	})
	simulated, err := Simulated(devicesOf(totals), func(first string) (bool, error) {
		devices, err := earlier()
		_, sent := slices.BinarySearch(devices, first)
		return sent, err
	})
	return func(device string) bool { return simulated[device] }, err
}

// devicesOf returns the totals' devices in order.
func devicesOf(totals []Total) (devices []string) {
	for _, total := range totals {
		devices = append(devices, total.Device)
	}
	slices.Sort(devices)
	return devices
}
