package page

import (
	"strings"
	"time"
)

// chart is bars in a box of 100 by 100, which the page stretches. A table or a picker beside it serves the keyboard.
type chart struct {
	Bars []bar
	// Top labels the highest value, and From and To the two ends.
	Top, From, To string
	// Limit is the height of a line across, or 0.
	Limit      float64
	LimitLabel string
}

// bar's Y and Height are its whole. A click anywhere in its slot follows its link.
type bar struct {
	X, Width, Y, Height float64
	SlotX, SlotWidth    float64
	Title, Link, Class  string
	IsCharged           bool
}

// point is one bar's value, in a slot counted from the left.
type point struct {
	slot               int
	value              float64
	title, link, class string
	isCharged          bool
}

func draw(points []point, slots int, limit float64, label func(float64) string) chart {
	top := limit * 1.25
	for _, p := range points {
		top = max(top, p.value)
	}
	if len(points) == 0 {
		return chart{}
	}
	top = max(top, 1)
	c, width := chart{Top: label(top), Limit: 100 * limit / top}, 100/float64(slots)
	for _, p := range points {
		height := max(100*p.value/top, 1) // Even a little is something to see.
		c.Bars = append(c.Bars, bar{
			X: (float64(p.slot) + 0.12) * width, Width: 0.76 * width, Y: 100 - height, Height: height, SlotX: float64(p.slot) * width, SlotWidth: width,
			Title: p.title, Link: p.link, Class: p.class, IsCharged: p.isCharged,
		})
	}
	return c
}

// LimitY is where the line is drawn.
func (c chart) LimitY() float64 { return 100 - c.Limit }

// HasCharges reports whether any bar is marked as charged.
func (c chart) HasCharges() bool {
	return len(filter(c.Bars, func(b bar) bool { return b.IsCharged })) > 0
}

// drawUsage gives one bar to the figures of each start, which must be in order. place sets its slot, link and the start of its title.
func drawUsage(figures []figure, slots int, allowance uint64, unit string, place func(start time.Time) point) chart {
	var points []point
	for len(figures) > 0 {
		alike := 1
		for alike < len(figures) && figures[alike].start.Equal(figures[0].start) {
			alike++
		}
		p, sum := place(figures[0].start), usageOf(figures[:alike])
		charges := filter(sum.Charged, func(m money) bool { return !m.Amount.IsZero() })
		said := convert(charges, func(m money) string { return ", " + m.Figure() + " " + m.Currency })
		p.value, p.isCharged, p.title = float64(sum.Bytes), len(charges) > 0, p.title+": "+size(sum.Bytes)+strings.Join(said, "")
		points, figures = append(points, p), figures[alike:]
	}
	c := draw(points, slots, float64(allowance), func(top float64) string { return size(uint64(top)) + unit })
	c.LimitLabel = size(allowance) + " allowance"
	return c
}

// drawDays draws a month from figures by day.
func (v *visit) drawDays(days []figure, month period, link func(day time.Time) point) chart {
	c := drawUsage(days, month.days(), 0, " a day", func(start time.Time) point {
		day := start.In(v.Zone)
		p := link(day)
		p.slot, p.title = day.Day()-1, day.Format("2 January")
		return p
	})
	c.From, c.To = month.from.Format("2 January"), month.to.Add(-time.Second).Format("2 January")
	return c
}
