package audit

import "slices"

// excuse says why some cells may fail. They still count toward the bounds.
type excuse struct {
	why   string
	cells []string
}

func cellName(row string, m mode) string { return row + "/" + string(m) }

func excuseFor(row string, m mode) string {
	for _, e := range excuses {
		if slices.Contains(e.cells, cellName(row, m)) {
			return e.why
		}
	}
	return ""
}

var excuses = []excuse{
	{"A clock that runs fast cannot be told from a new device's backlog for its first 15 windows", []string{
		"clock 2x fast for 1 h/deltas",
		"clock 2x fast for 1 h/counters",
		"clock 6x fast for 1 h/deltas",
		"clock 6x fast for 1 h/counters",
		"clock 6x fast, in short sessions/deltas",
		"clock 6x fast, in short sessions/counters",
	}},
	{"The first live reading spreads the outage's usage evenly, and the readings that follow it do not move that back into its bursts", []string{
		"behind live 30 min, one per heartbeat/counters",
		"behind live 30 min, batches, newest first/counters",
		"behind live 60 min, slow, oldest first/counters",
		"behind live 60 min, slow, newest first/counters",
		"behind live 60 min, batches of 20/counters",
		"behind live 60 min, 1 min reports/counters",
		"monthly reset in an outage/counters",
	}},
	{"A fall that does not fit the recent pace may be a glitch or a saved count, so the customer gets the doubt and some bytes are missed", []string{
		"boots in 1970, power cycles often/counters",
		"fake-hwclock, power cycles often/counters",
		"fake-hwclock, 1 min reports/counters",
		"counter restored from flash/counters",
		"modem resets each 20-60 s/counters",
		"modem resets each 2-10 min/counters",
		"modem resets each 2-10 min, 1 min reports/counters",
		"modem resets each 5-30 min, 5 min reports/counters",
		"1-6 GB a minute, 5 min reports, resets/counters",
	}},
	{"Frequent heartbeats are billed on arrival, so a minute may gain one", []string{
		"healthy 10 s, near the allowance/deltas",
		"queue drains 3% faster than it fills/deltas",
		"queue drains 3% faster than it fills/counters",
	}},
	{"A clock that starts again, or a first backlog, leaves the order and place of some heartbeats in doubt", []string{
		"fake-hwclock, power cycles often/deltas",
		"uptime clock restarts into a gap/counters",
		"behind live, first backlog, newest first/counters",
	}},
	{"A true burst sends the same readings", []string{
		"last reading spikes by 270 MB/counters",
	}},
}
