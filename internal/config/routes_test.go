package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/ingest"
)

const firstSource = "[[source]]\ntopic = 'devices/+/heartbeat'\n\n[[source]]\n"

func TestASourceHasItsOwnSettingsAndTheSharedLimits(t *testing.T) {
	c, err := load(t, Gateway, firstSource+`name = "routers"
topic = "routers/+/stats"
device_id = "topic:2"
mode = "cumulative"
counter_bits = 32
spread = false
where = { tags.interface = ["wwan*", "ppp?"], "fields.up" = true }`, "--limits-id-length", "9", "--billing-spread")
	require.NoError(t, err)
	routes := c.Routes()
	require.Len(t, routes, 2)
	require.Equal(t, &billing.Source{Name: "devices/+/heartbeat", Spread: true}, routes[0].Source)
	require.Equal(t, &billing.Source{Name: "routers", Cumulative: true, CounterBits: 32}, routes[1].Source)
	require.Equal(t, map[string][]string{"tags.interface": {"wwan*", "ppp?"}, "fields.up": {"true"}}, routes[1].Where)
	for _, route := range routes {
		require.Equal(t, 2, route.IDLevel)
		require.Equal(t, 9, route.Mapping.MaxIDLength)
	}
	require.Equal(t, "device_id", routes[0].Mapping.DeviceID)
}

func TestAFaultySourceIsRefusedByItsPlace(t *testing.T) {
	for second, says := range map[string]string{
		"":                                    "can never match: all of devices/+/heartbeat goes to source 1",
		"topic = 'devices/a/heartbeat'":       "can never match",
		"topic = 'a/#/b'":                     "topic: + must be a whole level",
		"topic = 'a'\nunit = 'Mb'":            `unit: "Mb" is not one of`,
		"topic = 'a'\ntime_zone = 'Mars/Pit'": `time_zone: "Mars/Pit" is not a known zone`,
		"topic = 'a'\ntime_zone = 'Local'":    "not a known zone",
		"topic = 'a'\ntimestamp = ''":         "name a seq or an event_id",
		"topic = 'a'\ntimestamp=''\nseq=''":   "name a seq or an event_id",
		"topic = 'a'\nup_byte = 'tx'":         `did you mean "up_bytes"`,
		"topic = 'a'\nid_level = 1":           "id_level must be the place of a + in topic",
		"topic = 'a'\ncounter = 'topic:2'":    "counter: the topic a has no level 2",
		"topic = 'a'\ndevice_id = 'key:'":     `device_id: "key:" needs records`,
		"topic = 'a'\ncounter_bits = 32":      "cumulative",
		"topic = 'a'\nwhere = 'wwan*'":        "where: it must be paths and patterns",
		"topic = 'a'\nwhere = { a = '[' }":    "malformed",
		"topic = 'a'\nwhere = { a = [] }":     "needs a path and a pattern",

		"topic = 'a'\nname = 'devices/+/heartbeat'":     "source 1 is called",
		"topic = 'a'\nup_bytes = ''\ndown_bytes = ''":   "must not both be empty",
		"topic = 'a'\nformat = 'influx'\nrecords = 'r'": "each line is a record",
	} {
		_, err := load(t, Gateway, firstSource+second)
		require.ErrorIs(t, err, ErrInvalid, second)
		require.ErrorContains(t, err, "meterd.toml:4: source 2: ")
		require.ErrorContains(t, err, says)
	}
	_, err := load(t, Gateway, "[source]\ntopic = 'a'")
	require.ErrorContains(t, err, "double brackets")
}

func TestBothKindsOfSourceAreRefusedWithTheRemedy(t *testing.T) {
	for _, other := range []string{"[payload]\nmode = 'delta'\n", "mqtt.topic = 'a'\n", "mqtt.id_level = 2\n"} {
		_, err := load(t, Gateway, other+"[[source]]")
		require.ErrorContains(t, err, "has no effect beside [[source]]; move it into a source")
	}
	c, err := load(t, Sending, "[[source]]\ntopic = 'a/+'\n[[source]]\ntopic = 'b/+'")
	require.NoError(t, err)
	require.Equal(t, "a/+", c.MQTT.Topic)
	c, err = load(t, Sending, "[[source]]\ntopic = 'a/+'\n[[source]]\ntopic = 'b/+'", "--mqtt-topic", "b/+")
	require.NoError(t, err)
	require.Equal(t, "b/+", c.MQTT.Topic)
}

func TestWhereInEachSpelling(t *testing.T) {
	for _, given := range [][]string{
		{`payload.where = { "tags.if" = "w*" }`}, {"[payload.where]\ntags.if = 'w*'"},
		{"", "--payload-where", `{ "tags.if" = "w*" }`}, {"payload.where.other = 1", "--payload-where", "tags.if=w*"},
	} {
		c, err := load(t, Rating, given[0], given[1:]...)
		require.NoError(t, err, given)
		require.Equal(t, map[string][]string{"tags.if": {"w*"}}, c.Routes()[0].Where)
	}
}

// spell returns every way to join up to so many levels.
func spell(most int, levels ...string) []string {
	all := levels
	if most > 1 {
		all = all[:len(all):len(all)]
		for _, rest := range spell(most-1, levels...) {
			for _, level := range levels {
				all = append(all, level+"/"+rest)
			}
		}
	}
	return all
}

func TestCoverAndOverlapAgreeWithTryingEveryTopic(t *testing.T) {
	var filters []string
	for _, filter := range spell(3, "a", "+", "#") {
		if ingest.CheckTopic(filter) == nil {
			filters = append(filters, filter)
		}
	}
	topics := spell(4, "a", "z")
	for _, filter := range filters {
		for _, a := range filters {
			for _, b := range filters {
				covers, shares := true, false
				for _, topic := range topics {
					if ingest.MatchTopic(filter, topic) {
						covers = covers && (ingest.MatchTopic(a, topic) || ingest.MatchTopic(b, topic))
						shares = shares || ingest.MatchTopic(a, topic)
					}
				}
				require.Equal(t, covers, covered(filter, []string{a, b}), "%s by %s and %s", filter, a, b)
				require.Equal(t, shares, overlap(filter, a), "%s and %s", filter, a)
			}
		}
	}
}

func TestACoveredFilterNeedsNoSubscription(t *testing.T) {
	c, err := load(t, Gateway, firstSource+"topic = 'devices/#'\n[[source]]\ntopic = '+/x'")
	require.NoError(t, err)
	require.Equal(t, []string{"devices/#", "+/x"}, Subscriptions(c.Routes()))
}

func TestCredentialsNeedOneIDLevelForEachTopic(t *testing.T) {
	for second, says := range map[string]string{
		"topic = 'hubs/+'":                      `source "hubs/+" is not known to carry`,
		"topic = '+/+/heartbeat'\nid_level = 1": "could publish as another",
	} {
		c, err := load(t, Gateway, firstSource+second)
		require.NoError(t, err)
		require.ErrorContains(t, CheckConfinable(c.Routes()), says)
		require.NoError(t, CheckConfinable(c.Routes()[:1]))
	}
}
