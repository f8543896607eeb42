package entrypack

import (
	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/storage/wire"
)

// The columns, in their stored order. A new field gets a new column, at the end.
const (
	idColumn = iota
	deviceColumn
	windowColumn
	shapeColumn
	bytesColumn
	priceColumn
	stampsColumn
	withdrawnColumn
	correctsColumn
	columnCount
)

// lastColumn holds the last column of each version, from version 1.
var lastColumn = []int{stampsColumn, withdrawnColumn, correctsColumn}

// code writes or reads each field of an entry, so the two directions cannot disagree.
func (c *coder) code(e, previous *billing.Entry) {
	c.text(idColumn, &e.ID.Gateway, previous.ID.Gateway)
	difference(c, idColumn, &e.ID.Epoch, previous.ID.Epoch)
	difference(c, idColumn, &e.ID.Seq, previous.ID.Seq)
	c.text(deviceColumn, &e.Device, previous.Device)
	difference(c, windowColumn, &e.Window.Start, previous.Window.Start)
	difference(c, windowColumn, &e.Window.Length, previous.Window.Length)
	difference(c, windowColumn, &e.Window.Lap, previous.Window.Lap)
	number(c, shapeColumn, &e.Kind)
	number(c, shapeColumn, &e.Heartbeats)
	number(c, shapeColumn, &e.Flags)
	c.tariff(shapeColumn, &e.Tariff)
	c.wholeText(shapeColumn, &e.Reason)
	number(c, bytesColumn, &e.Up)
	number(c, bytesColumn, &e.Down)
	number(c, priceColumn, &e.Billable)
	difference(c, priceColumn, &e.Amount, 0)
	difference(c, stampsColumn, &e.Stamps.First, e.Window.Start)
	difference(c, stampsColumn, &e.Stamps.Last, e.Stamps.First)
	difference(c, stampsColumn, &e.Stamps.Boot, 0)
	number(c, withdrawnColumn, &e.WithdrawnUp)
	number(c, withdrawnColumn, &e.WithdrawnDown)
	c.wholeText(correctsColumn, &e.Corrects)
}

// coder moves fields into a pack's columns or, if reading is set, out of them.
type coder struct {
	reading bool
	out     [columnCount][]byte
	in      [columnCount]wire.Reader
	// tariffs are the pack's distinct tariffs, and indexes their places in that list.
	tariffs []*billing.Tariff
	indexes map[*billing.Tariff]uint64
}

func number[T ~uint8 | ~uint32 | ~uint64](c *coder, column int, field *T) {
	if c.reading {
		*field = T(c.in[column].Uint())
	} else {
		c.out[column] = wire.Uints(c.out[column], uint64(*field))
	}
}

func difference[T ~int64 | ~uint32 | ~uint64](c *coder, column int, field *T, base T) {
	if c.reading {
		*field = base + T(c.in[column].Int())
	} else {
		c.out[column] = wire.Ints(c.out[column], int64(*field-base))
	}
}

func (c *coder) wholeText(column int, field *string) {
	if c.reading {
		*field = c.in[column].Text()
	} else {
		c.out[column] = wire.Text(c.out[column], *field)
	}
}

func (c *coder) text(column int, field *string, base string) {
	if c.reading {
		*field = c.in[column].Suffix(base)
	} else {
		c.out[column] = wire.Suffix(c.out[column], base, *field)
	}
}

func (c *coder) tariff(column int, field **billing.Tariff) {
	if c.reading {
		if index := c.in[column].Uint(); index < uint64(len(c.tariffs)) {
			*field = c.tariffs[index]
		} else {
			c.in[column].Fail()
		}
		return
	}
	index, known := c.indexes[*field]
	if !known {
		index = uint64(len(c.tariffs))
		c.indexes[*field] = index
		c.tariffs = append(c.tariffs, *field)
	}
	number(c, column, &index)
}
