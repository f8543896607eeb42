package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyNearNamesAreSuggested(t *testing.T) {
	for key, meant := range map[string]string{
		"mqtt.ulr": "mqtt.url", "mqt.url": "mqtt.url", "MQTT.URL": "mqtt.url", "billing.windwo": "billing.window", "tarifs": "tariff",
		"tariffs": "tariff", "windw": "billing.window", "mqtt.window": "billing.window", "mqtt.data_dir": "data_dir",
		"billing.price": "billing.price_per_mb", "nats.password": "nats.password_file", "checkpoints.intervall": "checkpoint.interval",
		"alarm": "", "alarm.url": "", "billing.tax": "", "checkpoint.size": "", "mqtt.qos": "", "x": "",
	} {
		_, err := load(t, Gateway, key+" = 1")
		if meant == "" {
			require.ErrorContains(t, err, "; meterd config example lists them all", key)
		} else {
			require.ErrorContains(t, err, `; did you mean "`+meant+`"?`, key)
		}
	}
	_, err := load(t, Gateway, tariffTable("a", "note = 1"))
	require.ErrorContains(t, err, `unknown key "note"; the keys are name, currency`)
	t.Setenv("METERD_MQTT_QOS", "1")
	_, err = load(t, Gateway, "")
	require.EqualError(t, err, "bad configuration: unknown variable METERD_MQTT_QOS")
}
