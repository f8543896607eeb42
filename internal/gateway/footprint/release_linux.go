package footprint

import (
	"os"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// releaseProgram unmaps the code that only start-up ran: that of ClickHouse, NATS and every other command.
func releaseProgram() {
	program, _ := os.Executable() // Without it, no mapping matches.
	advise(unix.MADV_DONTNEED, func(m *procfs.ProcMap) bool { return program != "" && m.Pathname == program && !m.Perms.Write })
}

// releaseTables gives back Badger's tables and value logs. It writes them through a mapping, so the whole ledger would stay resident.
// A compaction may unmap a table meanwhile and the heap take its place, so the advice to the kernel must lose no data.
func releaseTables() {
	advise(unix.MADV_PAGEOUT, func(m *procfs.ProcMap) bool {
		stored := strings.HasSuffix(m.Pathname, ".sst") || strings.HasSuffix(m.Pathname, ".vlog")
		return stored && !strings.Contains(m.Pathname, "/spilled-state/") // Spilled state is read all the time.
	})
}

// mappedBytes returns how much of mapped files is resident, or 0 if that cannot be read.
func mappedBytes() uint64 {
	self, err := procfs.Self()
	if err != nil {
		return 0
	}
	pages, _ := self.Statm()
	return pages.Shared * uint64(os.Getpagesize())
}

// advise ignores failure: the kernel takes these pages back anyway, once it needs them.
func advise(advice uintptr, applies func(*procfs.ProcMap) bool) {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		if applies(m) {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, advice)
		}
	}
}
