// Package e2e tests the real binary, as its users run it.
package e2e

import (
	"testing"

	"github.com/meterd/meterd/internal/testing/testenv"
)

const mb = 1_000_000

func TestMain(m *testing.M) { testenv.Main(m) }

// onBothBrokers runs a test with the flags for the listener, and for Mosquitto.
func onBothBrokers(t *testing.T, test func(t *testing.T, flags ...string)) {
	t.Parallel()
	t.Run("listener", func(t *testing.T) { t.Parallel(); test(t) })
	t.Run("mosquitto", func(t *testing.T) { t.Parallel(); test(t, testenv.StartMosquitto(t).Flags...) })
}
