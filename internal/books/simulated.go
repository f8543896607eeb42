package books

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// SimulatedPrefix starts the id of every simulated device, and of many a real SIM card.
const SimulatedPrefix = "sim-"

// simulatedID matches what package simulate makes: a run, named in base 32, and a number below a million.
var simulatedID = regexp.MustCompile(`^(` + SimulatedPrefix + `[a-z2-7]{6}-)(?:0|[1-9][0-9]{0,5})$`)

// firstOfRun returns the id of device 0 of the run that a device would belong to, or "" if no run makes such an id.
func firstOfRun(device string) string {
	if match := simulatedID.FindStringSubmatch(device); match != nil {
		return match[1] + "0"
	}
	return ""
}

// simulatedTest returns a test for the simulated devices among a month's totals. A real id such as sim-orange-1
// has the right shape too, so a run counts only with its device 0, which is the first of every run to send.
func (s *Statements) simulatedTest(ctx context.Context, r *rules, totals []Total, month Filter) (func(device string) bool, error) {
	if r.byPrefix {
		return func(device string) bool { return strings.HasPrefix(device, SimulatedPrefix) }, nil
	}
	runs := map[string]bool{}
	noteRuns := func(totals []Total) {
		for _, total := range totals {
			if total.Device == firstOfRun(total.Device) {
				runs[total.Device] = true
			}
		}
	}
	noteRuns(totals)
	lacksFirst := func(total Total) bool {
		first := firstOfRun(total.Device)
		return first != "" && !runs[first]
	}
	if slices.ContainsFunc(totals, lacksFirst) {
		// The month's edge, or a closing, may have cut a run in two.
		earlier, err := s.books.Totals(ctx, Filter{From: month.From.AddDate(0, 0, -32), To: month.From, Within: month.Within}, Grouping{Device: true})
		if err != nil {
			return nil, err
		}
		noteRuns(earlier)
	}
	return func(device string) bool { return runs[firstOfRun(device)] }, nil
}
