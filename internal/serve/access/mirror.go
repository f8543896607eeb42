package access

import (
	"slices"
	"time"

	"github.com/meterd/meterd/internal/storage/wire"
	"github.com/meterd/meterd/keyed"
	"github.com/meterd/meterd/state"
)

// Mirror puts an operator in front of next that passes records on, and keeps a copy of the
// credentials in its state. They thereby travel in snapshots, to a gateway's replacement.
func Mirror[T any](registry *Registry, next keyed.Chain[T]) keyed.Chain[T] {
	return keyed.Process("access", func(T) string { return "" }, func(r *state.Registry) *mirror[T] {
		return &mirror[T]{registry: registry, copy: state.NewValue(r, "credentials", credentialsCodec, state.Keyless())}
	}, next)
}

type mirror[T any] struct {
	registry *Registry
	copy     state.Value[[]Credential]
	// copied is the registry's version in the copy.
	copied int
}

// Open fills an empty registry. None ever shrinks, so it can only be a replacement's.
func (m *mirror[T]) Open(c *keyed.Context[T]) error {
	if stored, ok := m.copy.Get(c); ok && !m.registry.Any(Device) && !m.registry.Any(Token) {
		return m.registry.put(stored...)
	}
	return nil
}

func (m *mirror[T]) Snapshot(c *keyed.Context[T]) error {
	if version := m.registry.currentVersion(); version != m.copied {
		m.copy.Set(c, slices.Concat(m.registry.List(Token), m.registry.List(Device)))
		m.copied = version
	}
	return nil
}

func (*mirror[T]) Process(c *keyed.Context[T], record T) error {
	c.Emit(record)
	return nil
}

func (*mirror[T]) OnTimer(*keyed.Context[T], time.Time) error { return nil }

var credentialsCodec = state.Codec[[]Credential]{
	Type: "access.credentials", Version: 1,
	Append: func(dst []byte, all []Credential) ([]byte, error) {
		dst = wire.Len(dst, len(all))
		for _, c := range all {
			dst = wire.Bits(wire.Ints(wire.Text(wire.Text(wire.Text(dst, c.Kind), c.Name), c.Hash), c.Issued.Unix()), c.Admin)
		}
		return dst, nil
	},
	Decode: func(_ int, src []byte) ([]Credential, error) {
		r := wire.Read(src)
		all := wire.List(&r, func() Credential {
			c := Credential{Kind: Kind(r.Text()), Name: r.Text(), Hash: slices.Clone(r.Bytes()), Issued: time.Unix(r.Int(), 0).UTC()}
			r.Bits(&c.Admin)
			return c
		})
		return all, r.Close()
	},
}
