package warehouse

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// followLinks returns where path leads, though nothing may be there, as is so in the middle of a swap.
func followLinks(path string) string {
	const maxLinks = 40 // Linux follows no more.
	for range maxLinks {
		// Cleaning the path first would misread a ".." that comes after a link.
		parent, name := filepath.Split(strings.TrimRight(path, "/"))
		parent, err := filepath.EvalSymlinks(parent + ".")
		if err != nil {
			return path
		}
		path = filepath.Join(parent, name)
		target, err := os.Readlink(path)
		if err != nil {
			return path
		}
		if path = target; !filepath.IsAbs(target) {
			path = parent + "/" + target
		}
	}
	return path
}

// isMountPoint changes nothing: Linux refuses a rename between mounts before it looks for the file.
// Device numbers would miss a bind mount.
func isMountPoint(dir string) bool {
	return errors.Is(syscall.Rename(filepath.Join(dir, "no-such-file"), dir+draftSuffix), syscall.EXDEV)
}
