package simulate

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/config"
)

// Send publishes one heartbeat to the plan's broker and topic, and waits for its acknowledgement.
func Send(ctx context.Context, plan Plan, device string, up, down uint64) error {
	id, _ := json.Marshal(device) // Any string has an encoding.
	// A boot's first delta is billed whole, however long ago the one before was sent.
	boot := "send-" + rand.Text()[:12]
	payload := fmt.Sprintf(`{"device_id":%s,"timestamp":%d,"up_bytes":%d,"down_bytes":%d,"boot_id":%q}`, id, time.Now().UnixMilli(), up, down, boot)
	topic := topicOf(plan.Topic, device)
	if device == "" || strings.ContainsAny(device, "+#") || !ingest.MatchTopic(plan.Topic, topic) {
		return fmt.Errorf("%w: the id %q cannot be a level of the topic %s", config.ErrInvalid, device, plan.Topic)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*ackTimeout, errNoAck)
	defer cancel()
	p := &publisher{pool: newPool(&plan), url: plan.URL, clientID: boot}
	if err := p.connect(ctx); err != nil {
		return err
	}
	defer p.disconnect()
	p.send(topic, payload)
	for len(p.flying) > 0 {
		if err := p.exchange(time.Now().Add(ackTimeout)); err != nil {
			return fmt.Errorf("publish on %q: %w", topic, cmp.Or(context.Cause(ctx), err))
		}
	}
	return nil
}

func topicOf(filter, device string) string {
	return strings.ReplaceAll(strings.ReplaceAll(filter, "#", "+"), "+", device)
}
