package ingest

import (
	"errors"
	"strings"
)

// DefaultTopic is where devices publish unless told otherwise.
const DefaultTopic = "devices/+/heartbeat"

// CheckTopic reports what is wrong with an MQTT topic filter.
func CheckTopic(filter string) error {
	if filter == "" || strings.HasPrefix(filter, "$share/") {
		return errors.New("it must be a plain topic filter, such as " + DefaultTopic)
	}
	levels := strings.Split(filter, "/")
	for i, level := range levels {
		if strings.ContainsAny(level, "+#") && level != "+" && (level != "#" || i != len(levels)-1) {
			return errors.New("+ must be a whole level, and # the whole last one")
		}
	}
	return nil
}

// MatchTopic reports whether a subscription to filter receives the topic.
func MatchTopic(filter, topic string) bool {
	if strings.HasPrefix(topic, "$") && !strings.HasPrefix(filter, "$") {
		return false
	}
	for {
		want, filterRest, filterGoesOn := strings.Cut(filter, "/")
		level, topicRest, topicGoesOn := strings.Cut(topic, "/")
		switch {
		case want == "#":
			return true
		case want != "+" && want != level:
			return false
		case !filterGoesOn || !topicGoesOn:
			return filterGoesOn == topicGoesOn || filterRest == "#"
		}
		filter, topic = filterRest, topicRest
	}
}

// TopicLevel returns a topic's nth level, from 1, if it has one.
func TopicLevel(topic string, n int) (level string, ok bool) {
	for more := topic != ""; more && n > 0; n-- {
		if level, topic, more = strings.Cut(topic, "/"); n == 1 {
			return level, true
		}
	}
	return "", false
}
