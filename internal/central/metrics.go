package central

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/fleet"
	"github.com/meterd/meterd/internal/serve/metrics"
)

func (s *Central) collectMetrics(_ context.Context, scrape metrics.Scrape) error {
	scrape.Flag("ready", "Whether /readyz answers 200.", s.currentProblem() == nil)
	scrape.Disk(s.disk)
	scrape.Certificates(s.config.Certificates())
	scrape.Store("fleet", s.db.Levels())
	s.alerts.couriers.Collect(scrape)
	s.collectBackups(scrape)
	members, _ := s.All()
	members = slices.DeleteFunc(members, func(m *fleet.Member) bool { return m.ID == books.CentralID })
	scrape.Flag("central_settling_stopped", "Whether central cannot settle.", s.settler.Problem() != nil)
	scrape.Gauge("central_gateways", "Gateways that central has heard from.", float64(len(members)))
	for _, m := range members {
		scrape.Counter("central_entries", "Entries stored.", float64(m.Entries), "gateway", m.ID)
		scrape.Counter("central_batches_set_aside", "Batches that could not be stored.", float64(m.SetAside), "gateway", m.ID)
		scrape.Flag("central_gateway_behind", "Whether a gateway's progress mark lags.", m.Behind(time.Time{}), "gateway", m.ID)
		if m.Awaited() {
			scrape.Gauge("central_gateway_silent_seconds", "Time since a gateway's last contact.", time.Since(m.LastContact).Seconds(), "gateway", m.ID)
		}
	}
	return nil
}

func (s *Central) collectBackups(scrape metrics.Scrape) {
	status, age, interval := s.backups.Status(), math.Inf(1), 0.0
	if status.File != "" {
		age = status.Age.Seconds()
	}
	if s.config.Backup.Dir != "" {
		interval = s.config.Backup.Interval.Seconds()
	}
	scrape.Gauge("central_backup_age_seconds", "Time since the last backup began; infinite before the first.", age)
	scrape.Gauge("central_backup_interval_seconds", "Time between backups; 0 if central makes none.", interval)
	scrape.Flag("central_backup_failing", "Whether the last attempt to back up failed, or a backup is overdue.", status.Problem != "")
}
