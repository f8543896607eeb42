package doctor

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/meterd/meterd/ingest"
	"github.com/meterd/meterd/internal/mqttconn"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

const (
	droppedTopic = "$SYS/broker/publish/messages/dropped"
	// listenFor is how long the broker gets to show something.
	listenFor = 2 * time.Second
)

// overhear returns the first message on a filter of the outside broker that is wanted, or nil.
// It has an id of its own, because a clean session under the gateway's would erase its queue.
func (e *exam) overhear(ctx context.Context, filter string, wanted func(topic string) bool) (mqtt.Message, error) {
	login, err := e.config.MQTT.Login()
	if err != nil {
		return nil, err
	}
	client := mqtt.NewClient(login.Options(ctx, e.config.MQTT.URL, "meterd-doctor-"+rand.Text()[:8]))
	if _, err := mqttconn.Connect(ctx, client); err != nil {
		return nil, err
	}
	defer client.Disconnect(100)
	heard := make(chan mqtt.Message, 1)
	// Subscribe may block if the connection has just ended. Hearing nothing is then the result.
	go client.Subscribe(filter, 0, func(_ mqtt.Client, m mqtt.Message) {
		if wanted(m.Topic()) && len(heard) == 0 {
			heard <- m
		}
	})
	select {
	case m := <-heard:
		return m, nil
	case <-time.After(listenFor):
		return nil, nil
	}
}

func (c *check) broker(ctx context.Context) string {
	const shipped = "give Mosquitto the settings in the meterd.conf that comes with meterd"
	b := c.running.GetBroker()
	if b.GetLostSessions() > 0 {
		c.fault("the broker lost the gateway's session, and any heartbeats queued in it", "turn its persistence on, and let no other client use the gateway's id; "+shipped)
	}
	listener := c.running.GetListener()
	if listener.GetRefused() > 0 && listener.GetAccepted() == 0 {
		c.fault("every connection so far was refused; the last was from "+listener.GetLastRefusal(), "correct that on the device, or in the settings under [mqtt]")
	}
	if b != nil && !b.GetSubscribed() && c.running.GetState() != "FENCED" && !c.running.GetDisk().GetIntakeStopped() {
		c.fault(c.running.GetProblems()[0], "the gateway keeps trying, and resumes by itself once the broker lets it in")
		return ""
	}
	if c.config.MQTT.URL == "" || b.GetEmbedded() {
		if b == nil {
			return ""
		}
		summary := fmt.Sprintf("%d connected to %s, for %s; %d refused", listener.GetConnections(), b.GetAddress(), b.GetTopic(), listener.GetRefused())
		if took := listener.GetAckTime(); took != nil {
			summary += fmt.Sprintf("; acknowledged within %d ms", took.AsDuration().Milliseconds()+1)
		}
		return summary
	}
	dropped, err := c.overhear(ctx, droppedTopic, func(string) bool { return true })
	switch {
	case err != nil:
		c.fault(err.Error(), "start the broker, or correct the settings under [mqtt]")
	case dropped == nil:
		return "it is in reach, and does not tell how many messages it drops"
	case string(dropped.Payload()) != "0":
		c.fault(fmt.Sprintf("the broker has dropped %.20s messages from full queues since it started", dropped.Payload()), "raise max_queued_messages; "+shipped)
	}
	return "it is in reach, and has dropped nothing"
}

func (c *check) isUnmetered(topic string) bool {
	takes := func(source *pb.SourceStatus) bool { return ingest.MatchTopic(source.GetTopic(), topic) }
	return !slices.ContainsFunc(c.running.GetSources(), takes)
}

func (c *check) heartbeats(ctx context.Context) string {
	counts, topic := c.running.GetHeartbeats(), c.running.GetBroker().GetTopic()
	switch {
	case counts == nil || !c.running.GetBroker().GetSubscribed():
		return ""
	case counts.GetReceived() == 0 && slices.ContainsFunc(c.running.GetSources(), func(s *pb.SourceStatus) bool { return s.GetSkipped() > 0 }):
		c.fault("every record so far was skipped by where", "compare it with a real message, with meterd config try")
	case counts.GetReceived() == 0:
		cause := "the subscription to " + topic + " has matched nothing"
		remedy := "set mqtt.topic, or a source's topic, to what the devices publish on; meterd send tries it"
		if c.config.MQTT.URL != "" {
			remedy += "; check too that the broker's access rules let the gateway read it, since Mosquitto's withhold messages without a word"
			// The broker's check reports a failure to connect.
			if other, _ := c.overhear(ctx, "#", c.isUnmetered); other != nil {
				cause += fmt.Sprintf(", while the broker carries %.100q", other.Topic())
			}
		} else if other := c.running.GetListener().GetLastUnmatchedTopic(); other != "" {
			cause += fmt.Sprintf(", while a device publishes on %.100q", other)
		}
		c.fault(cause, remedy)
	case counts.GetRejected() > counts.GetAccepted():
		c.fault(fmt.Sprintf("%d of %d heartbeats were rejected", counts.GetRejected(), counts.GetReceived()),
			"see why with meterd rejects, correct the settings under [payload] or [[source]], reload, and run meterd rejects replay")
	}
	return fmt.Sprintf("%d accepted, %d duplicate, %d rejected", counts.GetAccepted(), counts.GetDuplicate(), counts.GetRejected())
}
