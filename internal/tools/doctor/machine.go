package doctor

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/meterd/meterd/internal/storage/disk"
	"github.com/meterd/meterd/internal/storage/kv"
)

// slowSync is where a broker's default window of 20 would let only 80 heartbeats a second through.
const slowSync = 250 * time.Millisecond

// unsetClock is before any meterd was built, so a clock that shows less was never set.
var unsetClock = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func (c *check) space(context.Context) string {
	space, err := disk.Measure(c.config.DataDir, c.config.MinFree)
	if told := cmp.Or(c.running.GetDisk(), c.central.GetDisk()); told != nil {
		space.Free, space.Floor = told.GetFreeBytes(), told.GetFloorBytes()
	} else if err != nil {
		return "" // The store's check names the directory.
	}
	seen := fmt.Sprintf("%s is free, and intake stops under %s", humanize.IBytes(space.Free), humanize.IBytes(space.Floor))
	if space.Free/2 < space.Floor {
		c.fault(seen, c.role.ifFull)
	}
	return seen
}

// TimeSync measures one synced write in a directory.
func TimeSync(dir string) (took time.Duration, err error) {
	file, err := os.CreateTemp(dir, "doctor-")
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, file.Close(), os.Remove(file.Name())) }()
	began := time.Now()
	_, err = file.Write(make([]byte, 4<<10))
	err = cmp.Or(err, file.Sync())
	return time.Since(began), err
}

func (c *check) syncSpeed(context.Context) string {
	if !kv.Exists(c.config.DataDir) {
		return ""
	}
	var times [5]time.Duration
	for i := range times {
		var err error
		if times[i], err = c.TimeSync(c.config.DataDir); err != nil {
			c.fault(err.Error(), "check that the filesystem is writable, and run doctor as the "+c.role.name+"'s own user")
			return ""
		}
	}
	slices.Sort(times[:])
	median := times[len(times)/2]
	seen := "a synced write takes " + median.Round(10*time.Microsecond).String()
	if median > slowSync {
		c.fault(seen, c.role.ifSyncsAreSlow)
	}
	return seen
}

func (c *check) clock(context.Context) string {
	const remedy = "keep the clock in step with NTP; bills stay right, but their windows carry this clock's labels"
	now := c.Now().UTC()
	switch seen := "it reads " + now.Format(time.RFC3339); {
	case now.Before(unsetClock):
		c.fault(seen+", so it was never set", remedy)
	case c.stored.Checkpointed.Sub(now) > time.Minute:
		c.fault(seen+", which is before the last checkpoint, at "+c.stored.Checkpointed.UTC().Format(time.RFC3339), remedy)
	case c.running.GetClockSteps() > 0:
		c.fault(fmt.Sprintf("it has stepped %d times since the gateway started", c.running.GetClockSteps()), remedy)
	default:
		return seen
	}
	return ""
}
