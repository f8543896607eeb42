package gateway

import (
	"context"
	"strings"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/exchange"
	"github.com/meterd/meterd/state"
)

// apply puts billing settings in force. A directory that was rebuilt from a snapshot
// or a savepoint keeps the tariffs that came with it, until the settings name any.
func (g *gateway) apply(ctx context.Context, c *config.Config) error {
	var err error
	settings := c.Billing
	switch inherits := g.identity().InheritsTariffs; {
	case inherits && c.NamesTariffs():
		err = g.change(func(self *identity) { self.InheritsTariffs = false })
	case inherits:
		g.logger.Info("the settings name no tariff, so those that came with the restored state stay in force")
		err = g.peek(ctx, "", func(state.Context) {
			if stored, ok := g.meter.Settings(); ok {
				settings.Tariffs = stored.Tariffs
			}
		})
	}
	if err != nil {
		return err
	}
	for _, warning := range c.Warnings() {
		g.logger.Warn(warning)
	}
	return g.task.Submit(ctx, nil, billing.Control{Settings: &settings}.Input())
}

// Reload is new settings, or why they could not be read.
type Reload struct {
	Config *config.Config
	Err    error
}

func (g *gateway) reload(ctx context.Context, reload Reload) error {
	if reload.Err == nil {
		reload.Err = g.checkRoutes(reload.Config.Routes())
	}
	if reload.Err != nil {
		g.logger.Error("not reloaded; the old settings stay in force", "cause", reload.Err)
		g.refusedReload.Store(new(strings.ToValidUTF8(reload.Err.Error(), "\uFFFD"))) // The API takes only UTF-8.
		return nil
	}
	next := reload.Config
	merged := *next
	merged.Billing = g.config.Billing
	merged.Billing.Tariffs, merged.Billing.SourceName = next.Billing.Tariffs, next.Billing.SourceName
	if err := g.apply(ctx, &merged); err != nil {
		return err
	}
	if err := g.route(next.Routes()); err != nil {
		return err
	}
	if err := g.setOwnAlerts(next.Alerts.Rules); err != nil {
		return err
	}
	g.refusedReload.Store(nil)
	g.keepChange(ctx)
	if g.copies.held()[exchange.Catalogs] != "" && next.NamesTariffs() {
		g.logger.Warn("the settings' tariffs price nothing, since central's catalog takes their place")
	}
	g.logger.Info("reloaded the tariffs, the sources and the alerts; other settings need a restart", "tariffs", len(merged.Billing.Tariffs))
	return g.adjustIntake()
}
