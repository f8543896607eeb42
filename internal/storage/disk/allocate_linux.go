package disk

import (
	"os"
	"syscall"
)

// allocate takes blocks without writing them, which spares the flash.
func allocate(file *os.File, size int64) error { return syscall.Fallocate(int(file.Fd()), 0, 0, size) }

// FillHoles gives blocks to the first size bytes of a file, so that writing there cannot fail for lack of space.
func FillHoles(file *os.File, size int64) error { return allocate(file, size) }
