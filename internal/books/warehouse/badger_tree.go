package warehouse

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/storage/kv"
	"github.com/meterd/meterd/internal/storage/wire"
)

// tree is one log in the embedded store, as levels of nodes in the order of their sequence numbers.
//
// The nodes of level 0 are runs. A run holds the entries of a range of sequence numbers, sorted by device and window,
// so a device's part of it is a block or two. Small runs are merged until they are full. A node of a higher level
// covers some full nodes of the level below, and holds only each device's sums. Each level covers a prefix of the one below.
//
// Since a node is a range of its log, its sums are exact for any frontier that does not cut through it.
type tree [levels][]*node

const (
	// levels lets a top node cover 1.5 billion entries, so a total reads a few nodes of each level however long the log is.
	levels = 6
	// fanOut is how many nodes a node of the next level covers.
	fanOut = 8
)

type logID struct {
	gateway string
	epoch   uint64
}

func (l logID) compare(other logID) int {
	return cmp.Or(strings.Compare(l.gateway, other.gateway), cmp.Compare(l.epoch, other.epoch))
}

// node describes a run or the sums above some runs. It never changes once it is stored.
type node struct {
	id    uint64
	log   logID
	level int
	// full says that no merge is due to replace the node.
	full bool
	// These bounds are inclusive.
	firstSeq, lastSeq       uint64
	firstStart, lastStart   int64
	firstDevice, lastDevice string
	// entries counts those that the node covers, and weight is about what they take in memory.
	entries, weight int64
	// blocks counts the blocks of each part. A node has no sums where they would be nearly as many as its entries.
	blocks [2]int64
}

// part is a kind of block.
type part uint64

const (
	entriesPart part = iota
	sumsPart
)

// indexBlock lists the last device of each of a part's blocks, which are numbered from 0.
const indexBlock = -1

func (n *node) key() []byte { return kv.Key(nodePrefix, n.id) }

func (n *node) blockKey(p part, number int64) []byte {
	prefix := youngPrefix
	if n.full {
		prefix = lastingPrefix
	}
	return kv.Key(prefix, n.id, uint64(p)<<32|uint64(number+1))
}

func (n *node) hasSums() bool { return n.blocks[sumsPart] > 0 }

func (n *node) encode() []byte {
	data := wire.Text(wire.Text(wire.Text(nil, n.log.gateway), n.firstDevice), n.lastDevice)
	data = wire.Uints(data, n.log.epoch, uint64(n.level), n.firstSeq, n.lastSeq)
	data = wire.Ints(data, n.firstStart, n.lastStart, n.entries, n.weight, n.blocks[entriesPart], n.blocks[sumsPart])
	return wire.Bits(data, n.full)
}

func decodeNode(id uint64, data []byte) (*node, error) {
	r, n := wire.Read(data), &node{id: id}
	n.log.gateway, n.firstDevice, n.lastDevice = r.Text(), r.Text(), r.Text()
	n.log.epoch, n.level, n.firstSeq, n.lastSeq = r.Uint(), int(r.Uint()), r.Uint(), r.Uint()
	r.Ints(&n.firstStart, &n.lastStart, &n.entries, &n.weight, &n.blocks[entriesPart], &n.blocks[sumsPart])
	r.Bits(&n.full)
	if n.level < 0 || n.level >= levels {
		r.Fail()
	}
	return n, r.Close()
}

func (t tree) sort() {
	for _, nodes := range t {
		slices.SortFunc(nodes, func(a, b *node) int { return cmp.Compare(a.firstSeq, b.firstSeq) })
	}
}

// endingBefore counts the nodes of a level that end before a sequence number.
func endingBefore(nodes []*node, seq uint64) int {
	return sort.Search(len(nodes), func(i int) bool { return nodes[i].lastSeq >= seq })
}

// startingBy counts the nodes of a level that start no later than a sequence number.
func startingBy(nodes []*node, seq uint64) int {
	return sort.Search(len(nodes), func(i int) bool { return nodes[i].firstSeq > seq })
}

// overlapping returns the nodes of a level that hold any sequence number from first to last.
func overlapping(nodes []*node, first, last uint64) []*node {
	nodes = nodes[endingBefore(nodes, first):]
	return nodes[:startingBy(nodes, last)]
}

func (t tree) children(n *node) []*node { return overlapping(t[n.level-1], n.firstSeq, n.lastSeq) }

// uncovered returns the nodes of a level that have no parent.
func (t tree) uncovered(level int) []*node {
	if level == levels-1 || len(t[level+1]) == 0 {
		return t[level]
	}
	lastParent := t[level+1][len(t[level+1])-1]
	return t[level][startingBy(t[level], lastParent.lastSeq):]
}

// selection is the part of one log that a filter selects, apart from its device and Charged.
type selection struct {
	tree
	log logID
	// The sequence numbers are inclusive bounds, and the window starts lie in [from, to).
	firstSeq, lastSeq uint64
	from, to          int64
}

// selections leaves out the logs of which the filter selects nothing.
func (s snapshot) selections(f books.Filter) (all []selection) {
	from, to := f.Bounds()
	for log, t := range s.trees {
		name := books.Log(log.gateway, log.epoch)
		in := selection{t, log, f.Past[name] + 1, math.MaxUint64, from, to}
		if f.Within != nil {
			in.lastSeq = f.Within[name]
		}
		if f.Past[name] < in.lastSeq && (f.Gateway == "" || f.Gateway == log.gateway) {
			all = append(all, in)
		}
	}
	return all
}

func (in *selection) touches(n *node) bool {
	return n.lastSeq >= in.firstSeq && n.firstSeq <= in.lastSeq && n.lastStart >= in.from && n.firstStart < in.to
}

func (in *selection) holds(seq uint64, start int64) bool {
	return in.firstSeq <= seq && seq <= in.lastSeq && in.from <= start && start < in.to
}
