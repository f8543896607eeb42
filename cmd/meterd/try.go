package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/report"
)

func tryCommand() *cobra.Command {
	c := newCommand("try PAYLOAD", "Show which source takes a message, and what it reads from it; - is standard input", config.Gateway).printing()
	topic := c.Flags().String("topic", "", "the message's topic; without it, the first source reads the message")
	return c.does(func(_ context.Context, args []string) error {
		payload := args[0]
		if payload == "-" {
			piped, err := io.ReadAll(io.LimitReader(c.InOrStdin(), int64(c.config.Mapping.MaxPayload)+1))
			if err != nil {
				return err
			}
			payload = string(piped)
		}
		if strings.ContainsAny(*topic, "+#") {
			return misuse("--topic is the topic of one message, so it has no + or #")
		}
		t, err := tryMessage(c.config, *topic, payload)
		if err == nil {
			err = t.print(c)
		}
		return cmp.Or(err, t.verdict())
	})
}

// trial is what the settings make of one message.
type trial struct {
	// source is empty if none takes the topic.
	source     string
	counters   bool
	heartbeats []billing.Heartbeat
	causes     []string
	// skipped says what where left out, if anything.
	skipped string
	paths   map[string]string
}

func tryMessage(c *config.Config, topic, payload string) (t trial, _ error) {
	routes := c.Routes()
	router, err := c.Router(routes)
	if err != nil {
		return t, err
	}
	t.paths = router.Paths(topic, payload)
	i, matched := router.Match(topic)
	if !matched {
		t.causes = []string{fmt.Sprintf("no source takes the topic %q; the gateway subscribes to %s", topic, strings.Join(config.Subscriptions(routes), ", "))}
		return t, nil
	}
	route := routes[i]
	t.source, t.counters = cmp.Or(route.Source.Name, route.Topic), route.Source.Cumulative
	inputs, receipt := router.Decode(nil, topic, payload)
	for _, in := range inputs {
		if in.Control != nil {
			t.causes = append(t.causes, in.Control.Rejection.Cause)
		} else {
			t.heartbeats = append(t.heartbeats, in.Heartbeat)
		}
	}
	if receipt.Skipped > 0 {
		t.skipped = fmt.Sprintf("%d of its records, by where = %s", receipt.Skipped, route.ShownWhere())
	}
	return t, nil
}

func (t *trial) verdict() error {
	switch {
	case len(t.heartbeats) == 0:
		return finding("nothing in this message would be billed")
	case len(t.causes) > 0:
		return finding("part of this message would be rejected")
	}
	return nil
}

func (t *trial) pathLines() (lines []string) {
	for _, path := range slices.Sorted(maps.Keys(t.paths)) {
		lines = append(lines, fmt.Sprintf("%s = %.60s", path, t.paths[path]))
	}
	return lines
}

// row has the same fields for every outcome. Only a heartbeat that was read gives h.
func (t *trial) row(outcome, cause string, h billing.Heartbeat) report.Row {
	var timestamp, seq string
	if !h.NoClock && h.Device != "" {
		timestamp = h.Timestamp.Format(time.RFC3339Nano)
	}
	if h.HasSeq {
		seq = strconv.FormatUint(h.Seq, 10)
	}
	var paths []string
	if cause != "" {
		paths = t.pathLines()
	}
	return report.Row{
		report.Text("source", t.source), report.Text("outcome", outcome), report.Text("device_id", h.Device), report.Text("timestamp", timestamp),
		report.Bytes("up_bytes", h.Up), report.Bytes("down_bytes", h.Down), report.Text("counter", h.Counter), report.Text("seq", seq),
		report.Text("boot_id", h.BootID), report.Text("event_id", h.EventID), report.Text("cause", cause), report.Texts("paths", paths),
	}
}

func (t *trial) print(c *command) error {
	var rows []report.Row
	for _, h := range t.heartbeats {
		rows = append(rows, t.row("read", "", h))
	}
	if c.format == report.Table {
		return t.printForPeople(c, rows)
	}
	for _, cause := range t.causes {
		rows = append(rows, t.row("rejected", cause, billing.Heartbeat{}))
	}
	if t.skipped != "" {
		rows = append(rows, t.row("skipped", t.skipped, billing.Heartbeat{}))
	}
	return report.WriteAll(c.rows(t.row("", "", billing.Heartbeat{})), rows, slices.Clone)
}

func (t *trial) printForPeople(c *command, read []report.Row) error {
	say := func(line string) { fmt.Fprintln(c.OutOrStdout(), report.Printable(line)) }
	if t.source != "" {
		say(fmt.Sprintf("source %q takes it, and reads %s", t.source, map[bool]string{false: "deltas", true: "counters"}[t.counters]))
	}
	table := c.rows(nil, "device_id", "timestamp", "up_bytes", "down_bytes", "counter", "seq", "boot_id", "event_id")
	if err := report.WriteAll(table, read, slices.Clone); err != nil {
		return err
	}
	for _, cause := range t.causes {
		say("rejected: " + cause)
	}
	if t.skipped != "" {
		say("skipped: " + t.skipped)
	}
	if t.verdict() != nil && len(t.paths) > 0 {
		say("the payload has these paths:")
		for _, line := range t.pathLines() {
			say("  " + line)
		}
	}
	return nil
}
