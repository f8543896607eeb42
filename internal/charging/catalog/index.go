package catalog

import (
	"bytes"
	"encoding/binary"
	"iter"
	"maps"
	"math/bits"
	"slices"
	"sort"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/meterd/meterd/internal/parse"
)

// grantTable stores each distinct grant once, since most assignments differ only in their device.
type grantTable struct {
	list    []grant
	indexes map[grant]uint32
}

func (t *grantTable) add(g grant) uint32 {
	i, known := t.indexes[g]
	if !known {
		if t.indexes == nil {
			t.indexes = map[grant]uint32{}
		}
		i = uint32(len(t.list))
		t.indexes[g] = i
		t.list = append(t.list, g)
	}
	return i
}

// idList holds device ids end to end, each after two bytes of its length. An id is known by where it starts.
type idList []byte

const idOverhead = 2

func appendID[Text string | []byte](list *idList, id Text) (start uint32) {
	start = uint32(len(*list))
	*list = append(binary.LittleEndian.AppendUint16(*list, uint16(len(id))), id...)
	return start
}

func (list idList) at(start uint32) []byte {
	return list[start+idOverhead:][:binary.LittleEndian.Uint16(list[start:])]
}

// exactIndex holds the assignments that name one device. It has no pointer for each,
// so a million take about 18 MB beside their ids and cost the collector nothing.
type exactIndex struct {
	ids idList
	// rows are by device and date.
	rows  []exactRow
	table grantTable
	// slots is a hash table with linear probing. A slot holds 1 plus a device's first row, or 0.
	slots []uint32
}

type exactRow struct{ id, grant uint32 }

// seal builds the hash table, once all rows are added.
func (x *exactIndex) seal() {
	x.table.indexes = nil
	x.slots = make([]uint32, 1<<bits.Len(uint(len(x.rows)+len(x.rows)/2)))
	for row := range x.rows {
		if row > 0 && bytes.Equal(x.id(row), x.id(row-1)) {
			continue
		}
		slot := x.wrap(xxhash.Sum64(x.id(row)))
		for x.slots[slot] != 0 {
			slot = x.wrap(slot + 1)
		}
		x.slots[slot] = uint32(row + 1)
	}
}

// replace gives some devices other grants. It leaves the ids and rows that it had alone, since another catalog shares them.
func (x *exactIndex) replace(grants map[string][]grant) {
	if len(grants) == 0 {
		return
	}
	var added idList
	rows, rest := make([]exactRow, 0, len(x.rows)+2*len(grants)), x.rows
	for _, device := range slices.Sorted(maps.Keys(grants)) {
		before := sort.Search(len(rest), func(i int) bool { return string(x.ids.at(rest[i].id)) >= device })
		rows, rest = append(rows, rest[:before]...), rest[before:]
		for len(rest) > 0 && string(x.ids.at(rest[0].id)) == device {
			rest = rest[1:]
		}
		id := uint32(len(x.ids)) + appendID(&added, device)
		for _, g := range grants[device] {
			rows = append(rows, exactRow{id, x.table.add(g)})
		}
	}
	rows = append(rows, rest...)
	x.ids, x.rows = slices.Concat(x.ids, added), rows
	x.seal()
}

func (x *exactIndex) wrap(slot uint64) uint64 { return slot & uint64(len(x.slots)-1) }

func (x *exactIndex) id(row int) []byte { return x.ids.at(x.rows[row].id) }

func (x *exactIndex) grant(row int) grant { return x.table.list[x.rows[row].grant] }

// firstRow returns the number of rows for a device that has none.
func (x *exactIndex) firstRow(device string) int {
	for slot := x.wrap(xxhash.Sum64String(device)); x.slots[slot] != 0; slot = x.wrap(slot + 1) {
		if row := int(x.slots[slot] - 1); string(x.id(row)) == device {
			return row
		}
	}
	return len(x.rows)
}

func (x *exactIndex) grants(device string) iter.Seq[grant] {
	return func(yield func(grant) bool) {
		for row := x.firstRow(device); row < len(x.rows) && string(x.id(row)) == device; row++ {
			if !yield(x.grant(row)) {
				return
			}
		}
	}
}

// pattern is an assignment of every device that matches.
type pattern struct {
	text string
	grant
}

// patternIndex finds patterns by the text before their first wildcard,
// so that a lookup does not try every customer's.
type patternIndex struct {
	// list is in the file's order.
	list          []pattern
	byPrefix      map[string][]int
	prefixLengths []int
}

func newPatternIndex(list []pattern) patternIndex {
	x := patternIndex{list: list, byPrefix: map[string][]int{}}
	for i, p := range list {
		prefix := p.text[:max(0, strings.IndexAny(p.text, parse.Wildcards))]
		x.byPrefix[prefix] = append(x.byPrefix[prefix], i)
		x.prefixLengths = append(x.prefixLengths, len(prefix))
	}
	slices.Sort(x.prefixLengths)
	x.prefixLengths = slices.Compact(x.prefixLengths)
	return x
}

// grants yields those of the matching patterns in any order, each with its place in the file.
func (x *patternIndex) grants(device string) iter.Seq2[int, grant] {
	return func(yield func(int, grant) bool) {
		for _, length := range x.prefixLengths {
			if length > len(device) {
				return
			}
			for _, i := range x.byPrefix[device[:length]] {
				if parse.Match(x.list[i].text[length:], device[length:]) && !yield(i, x.list[i].grant) {
					return
				}
			}
		}
	}
}

// cover reports whether a pattern has a device at some time in [from, to).
func (x *patternIndex) cover(device string, from, to int64) bool {
	for _, g := range x.grants(device) {
		if g.from < to && from < g.until {
			return true
		}
	}
	return false
}
