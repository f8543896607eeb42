//go:build !linux

package child

import "syscall"

// Only Linux can tie a child's life to its parent's.
func diesWithParent() *syscall.SysProcAttr { return nil }
