package counter

// Overtaker is a delta that was spread over a gap, and so over the time of any stragglers still to come.
type Overtaker struct {
	Bytes
	From, To int64
}

// Add takes the next delta, where deltas are spread, and appends to out the usage that is now known.
// A late one belongs before the last, and covers one rhythm.
func (c *Counter[T]) Add(r Tagged[T], late bool, rhythm int64, out []Usage[T]) []Usage[T] {
	stride := r.At - c.Base.At
	out = c.SettleFirst(max(stride, -stride), out)
	if late {
		return c.addLate(r, rhythm, out)
	}
	if 2*stride > 3*rhythm && r.Lap == 0 {
		c.Overtaker = &Overtaker{r.Bytes, c.Base.At, r.At}
	}
	out = append(out, Usage[T]{Bytes: r.Bytes, From: c.Base, To: r})
	c.Base = r.Reading
	return out
}

// addLate pays back what an overtaker put in this delta's time, by moving as much into the overtaker's own.
func (c *Counter[T]) addLate(r Tagged[T], rhythm int64, out []Usage[T]) []Usage[T] {
	own := r.Bytes
	if o := c.Overtaker; o != nil && o.From < r.At && r.At < o.To {
		part := min(float64(rhythm)/float64(o.To-o.From), 1)
		owed := Bytes{min(own.Up, uint64(float64(o.Up)*part+0.5)), min(own.Down, uint64(float64(o.Down)*part+0.5))}
		moved := r
		moved.At = o.To
		out = append(out, Over(owed, moved, rhythm))
		own = Bytes{own.Up - owed.Up, own.Down - owed.Down}
	}
	return append(out, Over(own, r, rhythm))
}

// SettleFirst spreads a first delta over a stride before itself, if an earlier release stored it as the odd reading, unbilled.
func (c *Counter[T]) SettleFirst(stride int64, out []Usage[T]) []Usage[T] {
	if first := c.Odd; first != nil {
		out = append(out, Over(first.Bytes, *first, stride))
	}
	c.Odd = nil
	return out
}

// Over is usage in the stride before a reading.
func Over[T any](used Bytes, r Tagged[T], stride int64) Usage[T] {
	from := r.Reading
	from.At, from.Stamp = from.At-stride, from.Stamp-stride
	return Usage[T]{Bytes: used, From: from, To: r}
}
