package central

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/testing/testenv"
)

func TestPruningChangesNoAnswerAndLateBillsAreInvoiced(t *testing.T) {
	for seed := range max(1, *invoiceSeeds/2) {
		t.Run(fmt.Sprint("badger/", seed), func(t *testing.T) { newStory(t, seed, nil).runWithPruning(25) })
	}
	// A story on ClickHouse asks thousands of questions, so only a run with more seeds has any.
	for seed := range *invoiceSeeds / 12 {
		t.Run(fmt.Sprint("clickhouse/", seed), func(t *testing.T) { newStory(t, 1000+seed, testenv.StartClickHouse(t)).runWithPruning(4) })
	}
}

func (s *story) runWithPruning(steps int) {
	s.meter()
	if s.IntN(2) == 0 {
		s.closeMonth()
	}
	s.apply()
	for step := range steps {
		if step == steps/3 || step == steps*2/3 {
			s.closeMonth()
		}
		pick(s.Rand, s.meter, s.meter, s.meter, s.apply, s.credit, s.creditAtGateway, s.revoke, s.reissue)()
	}
	s.config.Retention.Months = 1
	s.central.pruner.Months = 1
	for pruned := 0; pruned < 3 && pruned < len(s.closed); pruned++ {
		s.prune(s.closed[pruned].to)
		s.meterNewWindows()
		s.check()
		if s.IntN(2) == 0 {
			s.closeMonth()
		}
	}
	before := s.answers()
	s.backUp()
	s.restore()
	require.Equal(s.t, before, s.answers(), "after a restore")
	s.check()
}

// prune has the power cut at each of its writes in turn, until it comes to its end.
func (s *story) prune(upTo time.Time) {
	before := s.answers()
	for done, write := false, 1; !done; write++ {
		s.fuse = fuse{left: write, reaches: s.IntN(2) == 0}
		done = s.survives(func() error { return s.central.Prune(s.t.Context(), upTo.AddDate(0, 1, 4)) })
		if done || s.IntN(4) == 0 {
			require.Equal(s.t, before, s.answers(), "after write %d", write)
		}
	}
	left, err := s.central.entries.List(s.t.Context(), books.Filter{From: s.closed[0].from, To: upTo}, nil, 1)
	require.NoError(s.t, err)
	require.Empty(s.t, left)
}

// meterNewWindows bills minutes that have no entry yet, in pruned months too.
func (s *story) meterNewWindows() {
	for range 6 {
		w, megabytes := modelWindow{device: pick(s.Rand, modelDevices...), start: randomMinute(s.Rand)}, pick[int64](s.Rand, 7, 151, 420)
		window := billing.Window{Start: w.start.UnixMilli(), Length: 60_000}
		_, here := s.megabytes[w]
		_, apart := s.megabytes[modelWindow{w.device, w.start, true}]
		if !here && !apart {
			s.megabytes[w] = megabytes
			s.record("gw-a", billing.Entry{
				Device: w.device, Window: window, Up: uint64(megabytes) * 1e6, Heartbeats: 1,
				Amount: billing.Money(max(megabytes-100, 0)) * 1e9, Stamps: billing.Stamps{First: window.Start, Last: window.Start},
			})
		}
	}
	s.deliver()
}

// answers returns all that central says of whole months, but for the days of late usage.
func (s *story) answers() map[string]string {
	answers := map[string]string{}
	note := func(question string, answer any, err error) {
		text, encodingErr := json.Marshal(answer)
		require.NoError(s.t, encodingErr)
		answers[question] = fmt.Sprint(string(text), err)
	}
	ctx := s.t.Context()
	for i := range modelMonths {
		documents, _ := s.documents(i)
		note("invoices of "+nameOf(i), documents, nil)
		month, err := s.central.months.Month(nameOf(i), "")
		require.NoError(s.t, err)
		statement, err := s.central.statements.Statement(ctx, month, false)
		note("statement of "+nameOf(i), statement, err)
		for _, device := range []string{"", modelDevices[0]} {
			totals, err := centralBooks{s.central}.Totals(ctx, books.Filter{Device: device, From: month.From, To: month.To}, books.Grouping{Device: true, Gateway: true})
			note("totals of "+nameOf(i)+" "+device, totals, err)
		}
		for _, v := range documents {
			for _, line := range v.Lines {
				// A month that closed without a catalog is traced by later ones, at whose cuts its sums are not kept apart.
				if closed := s.central.settler.Current().Closing(line.Month); closed != nil && closed.CatalogVersion > 0 {
					carried, err := s.central.months.Carried(ctx, v.Customer.ID, v.Month, line.Month)
					if err == nil {
						carried.Late = nil
					}
					note(fmt.Sprint("carried ", v.Customer.ID, v.Month, line.Month), carried, err)
				}
			}
		}
	}
	totals, err := centralBooks{s.central}.Totals(ctx, books.Filter{}, books.Grouping{})
	note("all totals", totals, err)
	return answers
}
