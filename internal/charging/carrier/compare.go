// Package carrier reads what a carrier has counted for each device, and compares that with what was metered.
package carrier

import (
	"slices"
	"strings"

	"github.com/shopspring/decimal"

	"github.com/meterd/meterd/internal/books"
)

// DefaultTolerance allows for the packet headers that a carrier counts, and a device may not.
const DefaultTolerance = "5%"

// Counts are one side's bytes, by device.
type Counts map[string]uint64

func (c Counts) total() (bytes uint64) {
	for _, count := range c {
		bytes = books.AddBytes(bytes, count)
	}
	return bytes
}

// The sides that may lack a device.
const (
	AtCarrier = "carrier"
	AtCentral = "central"
)

// Difference is a device on which the sides disagree.
type Difference struct {
	Device string
	// Customer is for the caller to fill in.
	Customer         string
	Carrier, Metered uint64
	// MissingFrom is the side that lacks the device, if either does.
	MissingFrom string
}

// Comparison is how the sides agree. Its figures are of all their devices.
type Comparison struct {
	// Differences are by device.
	Differences      []Difference
	Devices          int
	Carrier, Metered uint64
}

// Compare finds the devices that differ by over a percentage of the larger count, and those whose bytes only one side has.
// Carriers list idle SIMs, so a count of 0 agrees with none.
func Compare(carrier, metered Counts, tolerance decimal.Decimal) Comparison {
	c := Comparison{Devices: len(carrier), Carrier: carrier.total(), Metered: metered.total()}
	for device, theirs := range carrier {
		switch ours, known := metered[device]; {
		case !known && theirs > 0:
			c.Differences = append(c.Differences, Difference{Device: device, Carrier: theirs, MissingFrom: AtCentral})
		case differ(decimal.NewFromUint64(theirs), decimal.NewFromUint64(ours), tolerance):
			c.Differences = append(c.Differences, Difference{Device: device, Carrier: theirs, Metered: ours})
		}
	}
	for device, ours := range metered {
		if _, known := carrier[device]; known {
			continue
		}
		if c.Devices++; ours > 0 {
			c.Differences = append(c.Differences, Difference{Device: device, Metered: ours, MissingFrom: AtCarrier})
		}
	}
	slices.SortFunc(c.Differences, func(a, b Difference) int { return strings.Compare(a.Device, b.Device) })
	return c
}

func differ(a, b, percent decimal.Decimal) bool {
	return a.Sub(b).Abs().Shift(2).GreaterThan(decimal.Max(a, b).Mul(percent))
}
