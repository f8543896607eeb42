//go:build !linux

package footprint

func releaseProgram() {}
func releaseTables()  {}

func mappedBytes() uint64 { return 0 }
