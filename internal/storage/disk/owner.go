package disk

import (
	"fmt"
	"os"
	"syscall"
)

// CheckOwner keeps a command from leaving files in a data directory that its server could not open.
func CheckOwner(dir string) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && int(stat.Uid) != os.Geteuid() {
		return fmt.Errorf("the data directory belongs to another user, number %d", stat.Uid)
	}
	return nil
}
