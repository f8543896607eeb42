package page

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/format"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// gauge is a month's traffic against an allowance or a pool.
type gauge struct {
	Label           string
	Used, Allowance float64
}

// Share rounds down, so that 100% means that the allowance is used up.
func (g gauge) Share() string {
	return format.Thousands(fmt.Sprintf("%.0f", math.Floor(100*max(g.Used, 0)/g.Allowance))) + "%"
}

func (g gauge) IsOver() bool { return g.Used > g.Allowance }

// Gauges measures the device against an allowance of its own, if it has one.
func (d *deviceLine) Gauges() []gauge {
	if d.allowance == 0 {
		return nil
	}
	return []gauge{{"of " + size(d.allowance), float64(d.Bytes), float64(d.allowance)}}
}

// gaugesOf measures a usage line's pool or, where each device has its own allowance, the device that has used the largest part of it.
func gaugesOf(line *pb.InvoiceLine, devices []*deviceLine) []gauge {
	if pool := line.GetAllowanceBytes(); line.GetPooled() && pool > 0 {
		return []gauge{{fmt.Sprintf("of the %s pool on %s", size(pool), line.GetTariff()), float64(line.GetBytes()), float64(pool)}}
	}
	devices = filter(devices, func(d *deviceLine) bool { return d.Tariff == line.GetTariff() && d.allowance > 0 })
	if len(devices) == 0 {
		return nil
	}
	used := func(d *deviceLine) float64 { return float64(d.Bytes) / float64(d.allowance) }
	gauges := slices.MaxFunc(devices, func(a, b *deviceLine) int { return cmp.Compare(used(a), used(b)) }).Gauges()
	if gauges[0].Label += " on " + line.GetTariff(); len(devices) > 1 {
		gauges[0].Label += ", for the busiest of " + plural(len(devices), "device")
	}
	return gauges
}

// recallAllowances completes an invoice that was closed before invoices stated their allowances. Every share was whole then.
func recallAllowances(invoice *pb.Invoice, terms *catalog.Catalog, month period) {
	for _, line := range invoice.GetLines() {
		if line.GetKind() != "usage" || line.GetFirstDay() != "" {
			continue
		}
		own := rating.Allowance{Tariff: terms.Tariff(line.GetTariff(), month.to.UnixMilli()-1), Share: rating.Share{Days: 1, Of: 1}}
		for _, d := range filter(invoice.GetDevices(), func(d *pb.InvoiceDevice) bool { return d.GetTariff() == line.GetTariff() }) {
			if line.Pooled = d.GetPooled(); !line.GetPooled() {
				d.AllowanceBytes = own.Size()
			}
		}
		if line.GetPooled() {
			line.AllowanceBytes = rating.Pooled(own.Tariff, rating.Share{Days: line.GetDevices(), Of: 1}).Size()
		}
	}
}
