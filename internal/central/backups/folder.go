package backups

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/meterd/meterd/internal/storage/kv"
)

// fileName has the time, the series and a number. A dot before it marks a draft.
var fileName = regexp.MustCompile(`^(\.?)central-\w+-(\w+)-(\d+)\.backup$`)

// folder is the files of one series. It never touches any others.
type folder struct {
	dir, series string
	keep        int
}

type file struct {
	name    string
	number  int
	isDraft bool
}

// list returns the newest first. It goes by their numbers, since the clock may have been wrong.
func (f folder) list() (files []file, _ error) {
	entries, err := os.ReadDir(f.dir)
	for _, entry := range entries {
		if parts := fileName.FindStringSubmatch(entry.Name()); parts != nil && parts[2] == f.series {
			if number, err := strconv.Atoi(parts[3]); err == nil {
				files = append(files, file{entry.Name(), number, parts[1] != ""})
			}
		}
	}
	slices.SortFunc(files, func(a, b file) int { return cmp.Compare(b.number, a.number) })
	return files, err
}

// add returns the new file's name, once the file is whole and durable.
func (f folder) add(taken time.Time, write func(io.Writer) error) (name string, _ error) {
	if err := kv.MakeDir(f.dir); err != nil {
		return "", err
	}
	// A crash, or a lower backup.keep, may have left room to free. A file that will not go must not prevent a backup.
	_ = f.trim()
	files, err := f.list()
	if err != nil {
		return "", err
	}
	number := 1
	if len(files) > 0 {
		number = files[0].number + 1
	}
	name = fmt.Sprintf("central-%s-%s-%06d.backup", taken.UTC().Format("20060102T150405Z"), f.series, number)
	return name, writeWhole(filepath.Join(f.dir, name), write)
}

// trim deletes drafts, and all but the newest backups.
func (f folder) trim() error {
	files, err := f.list()
	kept := 0
	for _, file := range files {
		if !file.isDraft && kept < f.keep {
			kept++
		} else {
			err = cmp.Or(err, os.Remove(filepath.Join(f.dir, file.name)))
		}
	}
	return err
}

// writeWhole gives the file no name until it is whole, so that neither a crash nor a program that copies the folder meets a part of one.
func writeWhole(path string, write func(io.Writer) error) error {
	draft, err := createUnnamed(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return writeHidden(path, write)
	} else if err != nil {
		return err
	}
	if err = fill(draft, write); err == nil {
		err = giveName(draft, path)
	}
	return cmp.Or(err, draft.Close(), kv.SyncDir(filepath.Dir(path)))
}

func fill(draft *os.File, write func(io.Writer) error) error {
	if err := write(draft); err != nil {
		return err
	}
	return draft.Sync()
}

// writeHidden is for a filesystem that has no files without names, such as NFS.
func writeHidden(path string, write func(io.Writer) error) error {
	dir, name := filepath.Split(path)
	draft, err := os.OpenFile(dir+"."+name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = cmp.Or(fill(draft, write), draft.Close()); err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return kv.SyncDir(filepath.Dir(path))
}
