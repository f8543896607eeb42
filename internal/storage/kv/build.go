package kv

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Exists reports whether anything is at path.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Build creates dir all at once: fill works in a directory beside it, which is renamed when it is complete.
func Build(dir string, fill func(draft string) error) error {
	parent, draft := filepath.Dir(dir), dir+".draft"
	if err := MakeDir(parent); err != nil {
		return err
	}
	lock, err := os.Open(parent)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }() // It was only read.
	if err := lockFile(lock); err != nil {
		return err
	}
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	if err := fill(draft); err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	if err := os.Rename(draft, dir); err != nil {
		return err
	}
	return lock.Sync()
}

// MakeDir creates dir and its parents so that they survive a power cut.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(filepath.Clean(dir))
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error { return syncPath(dir) }

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
