package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (c *check) checkpoints(ctx context.Context) string {
	const recent = 10
	if c.running == nil {
		if c.stored.Checkpointed.IsZero() {
			return ""
		}
		return "the last one is from " + c.stored.Checkpointed.UTC().Format(time.RFC3339)
	}
	resp, err := c.client.ListCheckpoints(ctx, &pb.ListCheckpointsRequest{})
	history := resp.GetCheckpoints()
	if err != nil || len(history) == 0 {
		return ""
	}
	for _, checkpoint := range slices.Backward(history[max(0, len(history)-recent):]) {
		if checkpoint.GetFailure() != "" {
			c.fault(fmt.Sprintf("checkpoint %d failed: %s", checkpoint.GetNumber(), checkpoint.GetFailure()),
				"check the disk, or raise checkpoint.timeout; the journal keeps every heartbeat, but bills wait for a checkpoint")
			break
		}
	}
	last := history[len(history)-1]
	return fmt.Sprintf("the last one wrote %d bytes in %v", last.GetBytes(), last.GetOffMailbox().AsDuration().Round(10*time.Microsecond))
}

func (c *check) growth(context.Context) string {
	devices, limit := max(c.running.GetDevices(), c.stored.Devices), cmp.Or(c.running.GetMaxDevices(), c.config.Billing.MaxDevices)
	if c.running == nil && c.stored.ID == "" {
		return ""
	}
	seen := fmt.Sprintf("%d devices are known, of at most %d", devices, limit)
	if devices*10 >= limit*8 {
		c.fault(seen, "if ids change at each boot, correct payload.device_id; otherwise raise limits.devices, or lower billing.forget_after")
	}
	return seen
}

func (c *check) uplink(context.Context) string {
	const meanwhile = "entries wait on disk, and go by themselves once this is put right; meterd export carries them by hand"
	if u := c.running.GetUplink(); u != nil {
		seen := fmt.Sprintf("%d entries are unsent", u.GetUnsentEntries())
		if u.GetProblem() != "" || !u.GetConnected() {
			c.fault(cmp.Or(u.GetProblem(), "NATS is out of reach")+"; "+seen, meanwhile)
		}
		return seen
	}
	if c.running != nil || c.config.NATS.URL == "" {
		return "none is configured"
	}
	err := c.tryNATS(cmp.Or(c.stored.ID, c.config.GatewayID))
	if errors.Is(err, nats.ErrAuthorization) && c.config.Join != "" {
		c.fault(c.config.JoinRefusal(), meanwhile)
		return ""
	}
	if err != nil {
		c.fault(fmt.Sprintf("NATS is out of reach: %v; %d entries are unsent", err, c.stored.Unsent), "check the network, and the settings under [nats]")
		return ""
	}
	return fmt.Sprintf("NATS is in reach; %d entries are unsent", c.stored.Unsent)
}

// tryNATS logs in as a stopped server would.
func (e *exam) tryNATS(name string) error {
	options, err := e.config.NATSOptions(name)
	if err != nil {
		return err
	}
	conn, err := nats.Connect(e.config.NATS.URL, options...)
	if err == nil {
		conn.Close()
	}
	return err
}
