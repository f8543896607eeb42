//go:build !linux

package listener

import (
	"errors"
	"time"
)

var errNeedsLinux = errors.New("devices can connect to meterd itself only on Linux; set mqtt.url to a broker")

// poller lets the commands build on other systems.
type poller struct{ calm, eager *readySet }

type readySet struct{}

func newPoller() (*poller, error)                       { return nil, errNeedsLinux }
func (*poller) close() error                            { return errNeedsLinux }
func (*poller) waitUntil(time.Time)                     {}
func (*poller) wait(bool) error                         { return errNeedsLinux }
func (*readySet) ready() ([]int, error)                 { return nil, errNeedsLinux }
func (*readySet) change(int, *interest, interest) error { return errNeedsLinux }
