package disk

import (
	"os"
	"syscall"
)

// allocate takes blocks without writing them, which spares the flash.
func allocate(file *os.File, size int64) error { return syscall.Fallocate(int(file.Fd()), 0, 0, size) }
