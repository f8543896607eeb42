// Package metrics shows a server to Prometheus. Everything is read at the scrape, so metering pays
// nothing for it, and no label grows with the number of devices.
package metrics

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
)

const scrapeTimeout = 8 * time.Second

// Scrape takes one scrape's samples. Labels are given as a name, then its value.
type Scrape struct{ out chan<- prometheus.Metric }

// Gauge adds a value that may fall.
func (s Scrape) Gauge(name, help string, value float64, labels ...string) {
	s.add(prometheus.GaugeValue, name, help, value, labels)
}

// Counter adds a value that only grows while the process runs.
func (s Scrape) Counter(name, help string, value float64, labels ...string) {
	s.add(prometheus.CounterValue, name+"_total", help, value, labels)
}

// Flag adds 1 or 0.
func (s Scrape) Flag(name, help string, set bool, labels ...string) {
	s.Gauge(name, help, map[bool]float64{true: 1}[set], labels...)
}

func (s Scrape) add(kind prometheus.ValueType, name, help string, value float64, pairs []string) {
	labels := prometheus.Labels{}
	for i := 0; i < len(pairs); i += 2 {
		labels[pairs[i]] = pairs[i+1]
	}
	s.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("meterd_"+name, help, nil, labels), kind, value)
}

// Store adds the shape of one Badger store.
func (s Scrape) Store(name string, levels []kv.Level) {
	for i, level := range levels {
		s.Gauge("badger_level_bytes", "Size of a level of a Badger store.", float64(level.Bytes), "store", name, "level", strconv.Itoa(i))
		s.Gauge("badger_level_tables", "Tables on a level of a Badger store.", float64(level.Tables), "store", name, "level", strconv.Itoa(i))
	}
}

// Disk adds the room in the data directory.
func (s Scrape) Disk(guard *disk.Guard) {
	space := guard.Space()
	s.Gauge("disk_free_bytes", "Free space for the data directory.", float64(space.Free))
	s.Gauge("disk_floor_bytes", "Intake stops under this much free space.", float64(space.Floor))
	s.Flag("disk_intake_stopped", "Whether intake is stopped for lack of space.", guard.Problem() != nil)
}

// Certificates adds those that the server presents.
func (s Scrape) Certificates(inUse []config.Certificate) {
	for _, c := range inUse {
		s.Gauge("certificate_expiry_timestamp_seconds", "When a certificate that is in use expires.", float64(c.Expires.Unix()), "setting", c.Setting)
		s.Flag("certificate_renewal_failed", "Whether a certificate's files hold something that cannot take its place.", c.Problem != "", "setting", c.Setting)
	}
}

type collector func(context.Context, Scrape) error

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	s := Scrape{out}
	s.Flag("scrape_ok", "Whether every value could be read.", c(ctx, s) == nil)
	s.Counter("badger_compacted_bytes", "Bytes that Badger's compactions have written.", float64(kv.CompactedBytes()))
}

// Handler serves what collect adds, and the Go runtime's and the process's own metrics.
func Handler(collect func(context.Context, Scrape) error) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(collect), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4})
}
