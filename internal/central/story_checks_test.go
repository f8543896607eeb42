package central

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/invoice"
)

func (s *story) query(q months.Query) *invoice.Month {
	require.NoError(s.t, s.central.settler.Settle(s.t.Context()))
	month, err := s.central.months.Invoices(s.t.Context(), q)
	require.NoError(s.t, err)
	require.Empty(s.t, month.WaitingFor)
	return month
}

func (s *story) invoices(month string) *invoice.Month { return s.query(months.Query{Month: month}) }

// documents returns all of the ith month's, or its drafts while it is open.
func (s *story) documents(i int) (documents []invoice.Invoice, texts []string) {
	documents = s.query(months.Query{Month: nameOf(i), Breakdown: true, History: true}).Invoices
	return documents, s.asJSON(documents)
}

func (s *story) asJSON(documents []invoice.Invoice) (texts []string) {
	for _, v := range documents {
		text, err := json.Marshal(v)
		require.NoError(s.t, err)
		texts = append(texts, string(text))
	}
	return texts
}

// noteDocuments returns those that a closed month has gained, once it has seen that their numbers are new.
func (s *story) noteDocuments(i int) []invoice.Invoice {
	documents, texts := s.documents(i)
	had := len(s.closed[i].documents)
	require.GreaterOrEqual(s.t, len(documents), had)
	for _, v := range documents[had:] {
		require.NotEmpty(s.t, v.Number)
		require.False(s.t, s.numbers[v.Number], "the number %s is given again", v.Number)
		s.numbers[v.Number] = true
	}
	s.closed[i].documents = slices.Concat(s.closed[i].documents, texts[had:])
	return documents[had:]
}

func (s *story) catalogAt(at time.Time) *modelCatalog {
	if i := slices.IndexFunc(s.closed, func(m closedMonth) bool { return at.Before(m.to) }); i >= 0 {
		return s.closed[i].catalog
	}
	return s.catalog
}

func hundredths(line invoice.Line) int64 { return line.Amount.Shift(2).IntPart() }

// sumsFor adds up all lines that documents hold for one month, but for tax.
func sumsFor(month string, documents []invoice.Invoice) map[modelKey]modelSum {
	sums := map[modelKey]modelSum{}
	for _, v := range documents {
		for _, line := range v.Lines {
			if cmp.Or(line.Month, v.Month) != month || line.Kind == invoice.Tax {
				continue
			}
			k := modelKey{v.Customer.ID, v.Currency, cmp.Or(line.Tariff, discountItem)}
			if line.Kind == invoice.Charge {
				k.item = chargesItem
			}
			sum := sums[k]
			if line.Kind != invoice.Fee {
				sum.devices += line.Devices
			}
			sum.megabytes, sum.hundredths = sum.megabytes+line.Bytes/1e6, sum.hundredths+hundredths(line)
			sums[k] = sum
		}
	}
	return withoutZeros(sums)
}

func (s *story) requirePriced(i int, invoiced map[modelKey]modelSum) {
	s.t.Helper()
	listed := func(sums map[modelKey]modelSum) (rows []string) {
		for k, sum := range sums {
			rows = append(rows, fmt.Sprintf("%v: %+v", k, sum))
		}
		return slices.Sorted(slices.Values(rows))
	}
	require.Equal(s.t, listed(s.model(i, s.catalogOf(i)).sums()), listed(invoiced), nameOf(i))
}

// requireOwnLinesPriced is for a month that was just closed or reissued. Its invoices then hold its price by themselves.
func (s *story) requireOwnLinesPriced(i int) {
	s.requirePriced(i, sumsFor(nameOf(i), s.invoices(nameOf(i)).Invoices))
}

// check holds all documents together against the price of the true usage.
func (s *story) check() {
	var all []invoice.Invoice
	for i := range modelMonths {
		if s.catalogOf(i) == nil {
			continue
		}
		documents, texts := s.documents(i)
		if i < len(s.closed) {
			require.Equal(s.t, s.closed[i].documents, texts, "a document has changed")
		}
		s.checkStanding(i, documents)
		s.checkEachCustomer(i)
		all = append(all, documents...)
	}
	for i := range modelMonths {
		invoiced := sumsFor(nameOf(i), all)
		if s.catalogOf(i) != nil {
			s.requirePriced(i, invoiced)
			continue
		}
		got := maps.Clone(s.closed[i].stated)
		for k, carried := range invoiced {
			got[k.currency] += carried.hundredths
		}
		require.Equal(s.t, s.atGatewayPrices(s.closed[i]), got, "the month that closed with no catalog")
	}
	s.checkWindows()
}

// checkEachCustomer holds the answers for one customer, for which central rates fewer devices, against that for all.
func (s *story) checkEachCustomer(i int) {
	q := months.Query{Month: nameOf(i), Breakdown: true, History: true}
	all := s.query(q)
	for _, customer := range append([]string{""}, modelCustomers...) {
		q.Customer = &customer
		want, got := all.Of(customer), s.query(q)
		require.Equal(s.t, s.asJSON(want.Invoices), s.asJSON(got.Invoices), "%q in %s", customer, q.Month)
		require.Len(s.t, got.Unused, len(want.Unused))
	}
}

// checkStanding follows a month's credit notes to the invoices that stand, and checks their parties and their tax.
func (s *story) checkStanding(i int, documents []invoice.Invoice) {
	var standing []invoice.Invoice
	cancelled := map[string]invoice.Invoice{}
	for _, v := range documents {
		if v.Cancels == "" {
			standing = append(standing, v)
			old, found := cancelled[v.Replaces]
			require.True(s.t, v.Replaces == "" || found && old.Customer.ID == v.Customer.ID && old.Currency == v.Currency, "%s replaces %s", v.Number, v.Replaces)
			continue
		}
		at := slices.IndexFunc(standing, func(old invoice.Invoice) bool { return old.Number == v.Cancels })
		require.NotEqual(s.t, -1, at, "%s cancels %s, which does not stand", v.Number, v.Cancels)
		require.Equal(s.t, standing[at].Total().Neg().String(), v.Total().String())
		cancelled[v.Cancels] = standing[at]
		standing = slices.Delete(standing, at, at+1)
	}
	require.ElementsMatch(s.t, outline(standing), outline(s.invoices(nameOf(i)).Invoices))
	c := s.catalogOf(i)
	for _, v := range standing {
		var net, tax int64
		for _, line := range v.Lines {
			if line.Kind == invoice.Tax {
				tax += hundredths(line)
			} else {
				net += hundredths(line)
			}
		}
		require.Equal(s.t, c.taxOn(net, v.Customer.ID, v.Currency, modelMonths[i]), tax, "the tax on %+v", v)
		require.Equal(s.t, c.customers[v.Customer.ID].address, v.Buyer.Address)
	}
}

// atGatewayPrices sums a month's windows that central has not credited, in hundredths by currency.
// Where both gateways have billed a minute, a credit at either frees it at both.
func (s *story) atGatewayPrices(month closedMonth) map[string]int64 {
	sums, credits := map[string]int64{"CNY": 0, "JPY": 0}, s.standing(nil)
	for _, e := range slices.Concat(slices.Collect(maps.Values(s.logs))...) {
		w := modelWindow{device: e.Device, start: e.Window.Begins()}
		if !w.start.Before(month.from) && w.start.Before(month.to) && !isCredited(credits, w) && (!s.isShared(w) || !isCredited(s.gatewayCredits, w)) {
			sums[e.Tariff.Currency] += int64(e.Amount) / 1e7
		}
	}
	return sums
}

func (s *story) isShared(w modelWindow) bool {
	has := func(e billing.Entry) bool { return e.Device == w.device && e.Window.Begins().Equal(w.start) }
	return slices.ContainsFunc(s.logs["gw-a"], has) && slices.ContainsFunc(s.logs["gw-b"], has)
}

// checkWindows compares each minute's entries, in billionths by currency, with its price.
func (s *story) checkWindows() {
	type minute struct {
		device, currency string
		start            int64
	}
	owed, from, credits := map[minute]billing.Money{}, time.Time{}, s.standing(s.gatewayCredits)
	if len(s.closed) > 0 && s.closed[0].catalog == nil {
		from = s.closed[0].to
	}
	if pruned := s.central.kept.Pruned(); pruned.To.After(from) {
		from = pruned.To
	}
	for w, megabytes := range s.megabytes {
		c := s.catalogAt(w.start)
		if c == nil || w.start.Before(from) || isCredited(credits, w) {
			continue
		}
		_, name := c.owner(w.device, w.start, true)
		if t := c.tariff(name, w.start); !t.monthly {
			owed[minute{w.device, t.currency, w.start.UnixMilli()}] += billing.Money(times(t.price(megabytes, whole), 1e9, 1).Num().Int64())
		}
	}
	entries, err := s.central.entries.List(s.t.Context(), books.Filter{From: from}, nil, 1_000_000)
	require.NoError(s.t, err)
	ids := map[billing.EntryID]bool{}
	for _, e := range entries {
		require.False(s.t, ids[e.ID], "two entries have the id %s", e.ID)
		ids[e.ID] = true
		owed[minute{e.Device, e.Tariff.Currency, e.Window.Start}] -= e.Amount
	}
	maps.DeleteFunc(owed, func(_ minute, amount billing.Money) bool { return amount == 0 })
	require.Empty(s.t, owed)
}

func (s *story) checkViews() {
	if s.clickHouse == nil {
		return
	}
	conn := s.clickHouse.Connect()
	for i := range modelMonths {
		want, got := map[modelKey]modelSum{}, map[modelKey]modelSum{}
		if c := s.catalogOf(i); c != nil {
			want = s.model(i, c).sums()
			maps.DeleteFunc(want, func(_ modelKey, sum modelSum) bool { return sum.devices == 0 })
		}
		rows, err := conn.Query(s.t.Context(), "SELECT customer_id, currency, tariff, toInt64(devices), toInt64(bytes / 1e6) FROM customer_usage WHERE month = ?", nameOf(i))
		require.NoError(s.t, err)
		for rows.Next() {
			var k modelKey
			var sum modelSum
			require.NoError(s.t, rows.Scan(&k.customer, &k.currency, &k.item, &sum.devices, &sum.megabytes))
			sum.hundredths = want[k].hundredths // The view has no fees or monthly prices.
			got[k] = sum
		}
		require.NoError(s.t, rows.Err())
		require.Equal(s.t, want, got, "the view of %s", nameOf(i))
	}
}
