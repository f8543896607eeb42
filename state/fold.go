package state

// Reducing folds what is added for a key into one value of the same type.
type Reducing[T any] struct {
	folded Value[T]
	reduce func(T, T) T
}

// NewReducing declares reducing state.
func NewReducing[T any](r *Registry, name string, codec Codec[T], reduce func(sofar, next T) T, options ...Option) Reducing[T] {
	return Reducing[T]{newValue(r, "reducing", name, codec, options), reduce}
}

// Add folds a value in. After a Clear or an expiry it starts afresh.
func (s Reducing[T]) Add(c Context, value T) {
	if sofar, ok := s.folded.Get(c); ok {
		value = s.reduce(sofar, value)
	}
	s.folded.Set(c, value)
}

// Get returns the result so far, if anything was added.
func (s Reducing[T]) Get(c Context) (T, bool) { return s.folded.Get(c) }

// Clear forgets what was added.
func (s Reducing[T]) Clear(c Context) { s.folded.Clear(c) }

// Aggregating folds what is added for a key into an accumulator, and derives a result from that.
type Aggregating[In, Acc, Out any] struct {
	accumulator Value[Acc]
	add         func(Acc, In) Acc
	result      func(Acc) Out
}

// NewAggregating declares aggregating state. An accumulator starts as the zero value.
func NewAggregating[In, Acc, Out any](r *Registry, name string, codec Codec[Acc], add func(Acc, In) Acc, result func(Acc) Out, options ...Option) Aggregating[In, Acc, Out] {
	return Aggregating[In, Acc, Out]{newValue(r, "aggregating", name, codec, options), add, result}
}

// Add folds a value in. After a Clear or an expiry it starts afresh.
func (s Aggregating[In, Acc, Out]) Add(c Context, value In) {
	sofar, _ := s.accumulator.Get(c)
	s.accumulator.Set(c, s.add(sofar, value))
}

// Get returns the result so far, if anything was added.
func (s Aggregating[In, Acc, Out]) Get(c Context) (result Out, ok bool) {
	sofar, ok := s.accumulator.Get(c)
	if !ok {
		return result, false
	}
	return s.result(sofar), true
}

// Clear forgets what was added.
func (s Aggregating[In, Acc, Out]) Clear(c Context) { s.accumulator.Clear(c) }
