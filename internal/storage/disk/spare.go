package disk

import (
	"fmt"
	"io"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize"
)

// Sparing wraps a file in dir, so that it fails before it can stop intake. Each write measures the disk.
// On a disk that the guard does not watch, the file may take all the room.
func (g *Guard) Sparing(dir string, file io.Writer) io.Writer {
	sharesDisk := func(watched string) bool { return onOneDisk(dir, watched) }
	if !sharesDisk(g.dir) && !slices.ContainsFunc(g.linked, sharesDisk) {
		return file
	}
	return sparing{file, dir, g.floor}
}

func onOneDisk(a, b string) bool {
	var first, second syscall.Stat_t
	return syscall.Stat(a, &first) == nil && syscall.Stat(b, &second) == nil && first.Dev == second.Dev
}

type sparing struct {
	file  io.Writer
	dir   string
	floor uint64
}

func (w sparing) Write(data []byte) (int, error) {
	s, err := Measure(w.dir, w.floor)
	if err != nil {
		return 0, err
	}
	if needed := resumeAt(s) + leastRoom; s.Free < needed+uint64(len(data)) {
		return 0, fmt.Errorf("too little room in %s, where intake needs %s to stay free", w.dir, humanize.IBytes(needed))
	}
	return w.file.Write(data)
}
