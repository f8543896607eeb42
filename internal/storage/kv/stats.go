package kv

import "expvar"

// Level is one level of a store's tree.
type Level struct {
	Tables int
	Bytes  int64
}

// Levels describes the tree, from level 0 down.
func (db *DB) Levels() (levels []Level) {
	engine, ok := db.engine.(*badgerEngine)
	if !ok {
		return nil
	}
	for _, info := range engine.db.Levels() {
		levels = append(levels, Level{info.NumTables, info.Size})
	}
	return levels
}

// CompactedBytes is what compactions have written in this process. Badger tells only expvar.
func CompactedBytes() (total int64) {
	if byLevel, ok := expvar.Get("badger_write_bytes_compaction").(*expvar.Map); ok {
		byLevel.Do(func(level expvar.KeyValue) {
			if bytes, ok := level.Value.(*expvar.Int); ok {
				total += bytes.Value()
			}
		})
	}
	return total
}
