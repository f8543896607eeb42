package crashsim

import (
	"bytes"
	"errors"
	"iter"
	"slices"
	"strings"
	"sync"

	"github.com/meterd/meterd/internal/storage/kv"
)

var (
	errPowerCut = errors.New("simulated power cut")
	errWrite    = errors.New("simulated write error")
)

// disk holds one machine's stores, in place of Badger.
type disk struct {
	mu      sync.Mutex
	volumes map[string]*volume
	fuse    fuse
	off     bool
}

// fuse fails a later write.
type fuse struct {
	writes int // it blows at this one from now; 0 is never
	// lands says that the write reaches the disk, although its caller never learns so.
	lands bool
	// cause is errPowerCut, which fails all later writes too, or errWrite.
	cause error
	blown func()
}

// volume is one store: what a reader sees, and what a power cut leaves.
type volume struct{ current, synced sortedPairs }

func newDisk() *disk { return &disk{volumes: map[string]*volume{}} }

// image returns a disk that holds what a power cut would leave of this one.
func (d *disk) image() *disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	image := newDisk()
	for name, v := range d.volumes {
		image.volumes[name] = &volume{v.synced, v.synced}
	}
	return image
}

func (d *disk) arm(f fuse) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fuse = f
}

func (d *disk) cutPower() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.off, d.fuse = true, fuse{}
}

func (d *disk) isOff() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.off
}

func (d *disk) powerOn() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, v := range d.volumes {
		if d.off {
			v.current = v.synced
		}
	}
	d.off = false
}

func (d *disk) open(name string, options kv.Options) kv.Engine {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.volumes[name] == nil {
		d.volumes[name] = &volume{}
	}
	return engine{d, d.volumes[name], !options.Scratch}
}

type engine struct {
	*disk
	*volume
	syncs bool
}

func (e engine) Write(pairs []kv.Pair) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.off {
		return errPowerCut
	}
	e.fuse.writes--
	blows := e.fuse.writes == 0
	if !blows || e.fuse.lands {
		if e.current = e.current.with(pairs); e.syncs {
			e.synced = e.current
		}
	}
	if !blows {
		return nil
	}
	e.off = errors.Is(e.fuse.cause, errPowerCut)
	e.fuse.blown()
	return e.fuse.cause
}

func (e engine) View() kv.View {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.current
}

func (e engine) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.off {
		e.synced = e.current
	}
	return nil
}

// sortedPairs is never changed, so it is its own view.
type sortedPairs []*kv.Pair

func (s sortedPairs) find(key []byte) (int, bool) {
	return slices.BinarySearchFunc(s, key, func(p *kv.Pair, key []byte) int { return bytes.Compare(p.Key, key) })
}

func copyOf(p kv.Pair) kv.Pair { return kv.Pair{Key: bytes.Clone(p.Key), Value: bytes.Clone(p.Value)} }

func (s sortedPairs) with(changes []kv.Pair) sortedPairs {
	s = append(make(sortedPairs, 0, len(s)+len(changes)), s...)
	for _, change := range changes {
		at, found := s.find(change.Key)
		if found {
			s = slices.Delete(s, at, at+1)
		}
		if change.Value != nil {
			s = slices.Insert(s, at, new(copyOf(change)))
		}
	}
	return s
}

func (s sortedPairs) Get(key []byte) ([]byte, error) {
	if at, found := s.find(key); found {
		return bytes.Clone(s[at].Value), nil
	}
	return nil, kv.ErrNotFound
}

func (s sortedPairs) Scan(r kv.Range) iter.Seq2[kv.Pair, error] {
	return func(yield func(kv.Pair, error) bool) {
		if r.Since != 0 {
			yield(kv.Pair{}, errors.New("the simulated disk keeps no versions"))
			return
		}
		from, step := r.From, 1
		if from == nil {
			from = []byte(r.Prefix)
		}
		at, found := s.find(from)
		if r.Reverse {
			if step = -1; !found {
				at--
			}
		}
		for ; 0 <= at && at < len(s) && strings.HasPrefix(string(s[at].Key), r.Prefix); at += step {
			pair := *s[at]
			if r.KeysOnly {
				pair.Value = nil
			}
			if !yield(copyOf(pair), nil) {
				return
			}
		}
	}
}

func (sortedPairs) Version() kv.Version { return 0 }
func (sortedPairs) Close()              {}
