package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/tools/simulate"
)

func sendCommand() *cobra.Command {
	c := newCommand("send", "Publish one heartbeat, to try things", config.Sending)
	var up, down uint64
	device := c.Flags().String("device", "", "the device's id")
	c.Flags().Var(sizeFlag(&up), "up", "bytes sent, such as 150MB")
	c.Flags().Var(sizeFlag(&down), "down", "bytes received")
	c.require("device")
	return c.does(func(ctx context.Context, _ []string) error {
		if c.config.MQTT.SecretFile != "" {
			c.config.MQTT.Username = cmp.Or(c.config.MQTT.Username, *device)
		}
		login, err := c.brokerLogin()
		if err != nil {
			return err
		}
		plan := simulate.Plan{URL: cmp.Or(c.config.MQTT.URL, c.config.MQTT.Listen), Login: login, Topic: c.config.MQTT.Topic}
		if err = simulate.Send(ctx, plan, *device, up, down); err == nil {
			c.note(fmt.Sprintf("sent; meterd usage --device %s shows it now, and meterd bills once its window closes", *device))
		}
		return err
	})
}
