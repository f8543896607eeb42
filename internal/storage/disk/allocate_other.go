//go:build !linux

package disk

import "os"

func allocate(file *os.File, size int64) error {
	_, err := file.Write(make([]byte, size))
	return err
}

// FillHoles does nothing here: only Linux can do it without writing.
func FillHoles(*os.File, int64) error { return nil }
