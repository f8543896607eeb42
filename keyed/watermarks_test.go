package keyed_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/keyed"
)

// watermarkProbe emits the watermark that each record meets.
func watermarkProbe(world *ledger) keyed.Chain[string] {
	check := failTimes(1, func() error { return errInjected })
	return byText("op", hooks[string]{process: func(c callback, record string) error {
		c.Emit(strconv.FormatInt(max(c.Watermark().UnixMilli(), 0), 10))
		return check(record)
	}}, world.sink())
}

func (r running) watermark(source int, millis int64) {
	require.NoError(r.t, r.Watermark(r.t.Context(), source, at(millis)))
}

func (r running) probe(world *ledger) string {
	r.submit("probe")
	r.checkpoint()
	seen := world.seen()
	return seen[len(seen)-1]
}

func TestTheWatermarkIsTheLowestOfTheActiveSources(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world := &ledger{}
		task := run(t, watermarkProbe(world), config{Sources: 2, IdleAfter: 10 * time.Second})
		assert.ErrorContains(t, task.Watermark(t.Context(), 2, at(1)), "source 2")

		task.watermark(0, 50)
		assert.Equal(t, "0", task.probe(world), "one source has not spoken")
		task.watermark(1, 20)
		assert.Equal(t, "20", task.probe(world))

		time.Sleep(9 * time.Second)
		task.watermark(0, 60)
		assert.Equal(t, "20", task.probe(world))
		time.Sleep(2 * time.Second)
		assert.Equal(t, "60", task.probe(world), "the slow source is idle")

		task.watermark(1, 30)
		task.watermark(0, 90)
		assert.Equal(t, "60", task.probe(world), "it holds the watermark again, and cannot turn it back")
		time.Sleep(11 * time.Second)
		assert.Equal(t, "90", task.probe(world), "all are idle")
	})
}

func TestASourceThatWaitsInTheQueueIsNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world, disk := &ledger{}, make(gate)
		task := run(t, watermarkProbe(world), config{Sources: 2, IdleAfter: 10 * time.Second,
			Store: &memoryStore{beforeAppend: disk.pass}, CommitAfter: 1})
		task.watermark(0, 50)
		task.watermark(1, 20)
		for range 5 {
			require.NoError(t, task.Submit(t.Context(), func() {}, "fills the journal"))
		}
		task.watermark(0, 60)
		task.submit("from the slow source")
		time.Sleep(30 * time.Second)
		close(disk)
		task.checkpoint()
		assert.Equal(t, []string{"20", "20", "20", "20", "20", "20"}, world.seen())
	})
}

func TestWatermarksSurviveARestartAndAReplay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		world, store := &ledger{}, &memoryStore{}
		task := run(t, watermarkProbe(world), config{Store: store, Sources: 2, Restarts: 1})
		task.watermark(0, 50)
		task.submit("bad")
		task.watermark(1, 20)
		assert.Equal(t, "20", task.probe(world))

		store.beforeCommit = func(context.Context) error { return errInjected }
		task.watermark(1, 40)
		require.ErrorIs(t, task.stop(), errInjected)
		store.beforeCommit = nil
		assert.Equal(t, "40", run(t, watermarkProbe(world), config{Store: store}).probe(world))
	})
}
