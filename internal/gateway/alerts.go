package gateway

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meterd/meterd/internal/books/alertlist"
	"github.com/meterd/meterd/internal/charging/alert"
	"github.com/meterd/meterd/internal/gateway/alerting"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/notify"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// alertSource feeds the alerting operator. Without a running gateway it has no rules.
type alertSource struct {
	list  *alertlist.List
	rules atomic.Pointer[alerting.Rules]
	// listeningSince is nil while the gateway cannot hear devices.
	listeningSince atomic.Pointer[time.Time]

	// mu orders a reload and a new catalog, which each change a part of the rules.
	mu  sync.Mutex
	own []alert.Rule
	// clockSteps is the count when listening began. Only Run's goroutine uses it.
	clockSteps int32
}

func (a *alertSource) forOperator() alerting.Gateway {
	return alerting.Gateway{Rules: a.rules.Load, Listening: a.listening, List: a.list}
}

func (a *alertSource) listening() time.Duration {
	if since := a.listeningSince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// noteListening starts the count again after any break, and after a step of the clock, which looks like time passing.
func (g *gateway) noteListening() {
	a, steps := &g.alerts, g.clockSteps.Load()
	if g.ready() != nil {
		a.listeningSince.Store(nil)
	} else if a.listeningSince.Load() == nil || steps != a.clockSteps {
		a.listeningSince.Store(new(time.Now()))
	}
	a.clockSteps = steps
}

// setOwnAlerts puts the settings' rules in force.
func (g *gateway) setOwnAlerts(own []alert.Rule) error {
	g.alerts.mu.Lock()
	g.alerts.own = own
	g.alerts.mu.Unlock()
	return g.refreshAlerts()
}

// refreshAlerts joins the settings' rules with those of the newest catalog.
func (g *gateway) refreshAlerts() error {
	a := &g.alerts
	a.mu.Lock()
	defer a.mu.Unlock()
	newest, err := g.catalogs.Newest()
	if err != nil {
		return err
	}
	rules := &alerting.Rules{All: a.own, Catalog: newest}
	if newest != nil {
		rules.All = alert.Join(a.own, newest.Alerts())
	}
	a.rules.Store(rules)
	return nil
}

// prepareAlerts comes before the task starts, since its replay raises alerts too.
func (g *gateway) prepareAlerts() (err error) {
	var onBroker []notify.Channel
	if topic := g.config.Alerts.Topic; topic != "" && g.listener != nil {
		onBroker = append(onBroker, notify.OwnTopic(func(ctx context.Context, body []byte) error { return g.listener.Publish(ctx, topic, body) }))
	} else if topic != "" {
		onBroker = append(onBroker, notify.Topic(topic, "meterd-"+g.identity().ID+"-alerts", g.brokerLogin))
	}
	if g.couriers, err = notify.NewCouriers(g.alerts.list, &g.config.Alerts, g.logger, onBroker...); err != nil {
		return err
	}
	return g.setOwnAlerts(g.config.Alerts.Rules)
}

func (g *gateway) brokerLogin() (url string, _ mqttconn.Login, _ error) {
	login, err := g.config.MQTT.Login()
	return g.config.MQTT.URL, login, err
}

func (g *gateway) deliverAlerts(ctx context.Context) error {
	g.couriers.Run(ctx)
	return nil
}

func (g *gateway) alertService() *notify.Service {
	own := &service{gateway: g}
	return &notify.Service{List: g.alerts.list, Elsewhere: func(_ context.Context, req *pb.ListAlertsRequest) (*pb.ListAlertsResponse, error) {
		return nil, own.checkAddressee(req.GetGatewayId())
	}}
}
