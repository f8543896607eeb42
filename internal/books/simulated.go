package books

import (
	"context"
	"regexp"
	"slices"
	"strings"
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

// simulatedTest returns a test for the simulated devices among a month's totals. A real id such as sim-orange-1
// has the right shape too, so a run counts only with its device 0, which is the first of every run to send.
func (s *Statements) simulatedTest(ctx context.Context, r *rules, totals []Total, month Filter) (func(device string) bool, error) {
	if r.byPrefix {
		return func(device string) bool { return strings.HasPrefix(device, SimulatedPrefix) }, nil
	}
	runs := map[string]bool{}
	noteRuns := func(totals []Total) {
		for _, total := range totals {
			if total.Device == FirstOfRun(total.Device) {
				runs[total.Device] = true
			}
		}
	}
	noteRuns(totals)
	lacksFirst := func(total Total) bool {
		first := FirstOfRun(total.Device)
		return first != "" && !runs[first]
	}
	if slices.ContainsFunc(totals, lacksFirst) {
		// The month's edge, or a closing, may have cut a run in two.
		earlier, err := s.books.Totals(ctx, Filter{From: RunsSince(month.From), To: month.From, Within: month.Within}, Grouping{Device: true})
		// A gateway's sums of first devices are fine enough for this period, so only other devices' are cut.
		if _, err := AllowPruned(err); err != nil {
			return nil, err
		}
		noteRuns(earlier)
	}
	return func(device string) bool { return runs[FirstOfRun(device)] }, nil
}
