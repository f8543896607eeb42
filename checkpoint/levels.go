package checkpoint

import "github.com/meterd/meterd/internal/storage/kv"

// Level is the tables and bytes on one level of the store's tree.
type Level = kv.Level

// Levels describes the store's tree, from level 0 down, for monitoring.
func (s *Store) Levels() []Level { return s.db.Levels() }
