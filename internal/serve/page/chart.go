package page

// chart is bars in a box of 100 by 100, which the page stretches.
type chart struct {
	Bars []bar
	// Top labels the highest value, and From and To the two ends.
	Top, From, To string
	// Limit is the height of a line across, or 0.
	Limit      float64
	LimitLabel string
}

// bar's Y and Height are its whole; Over is the part of it above the limit.
type bar struct {
	X, Width, Y, Height, Over float64
	Title, Link, Class        string
}

// point is one bar's value, in a slot counted from the left.
type point struct {
	slot               int
	value              float64
	title, link, class string
}

func draw(points []point, slots int, limit float64, label func(float64) string) chart {
	top := limit * 1.25
	for _, p := range points {
		top = max(top, p.value)
	}
	if top == 0 {
		return chart{}
	}
	c, width := chart{Top: label(top), Limit: 100 * limit / top}, 100/float64(slots)
	for _, p := range points {
		b := bar{X: (float64(p.slot) + 0.1) * width, Width: 0.8 * width, Height: 100 * p.value / top, Title: p.title, Link: p.link, Class: p.class}
		if limit > 0 {
			b.Over = max(b.Height-c.Limit, 0)
		}
		b.Height = max(b.Height, 1) // Even a little is something to see.
		b.Y = 100 - b.Height
		c.Bars = append(c.Bars, b)
	}
	return c
}

// LimitY is where the line is drawn.
func (c chart) LimitY() float64 { return 100 - c.Limit }
