package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/sheet"
	"github.com/meterd/meterd/internal/parse"
)

// Request asks for an edit, in the words that a file would have. The file's own readers check them.
type Request interface {
	// resolve returns nil if the request is at fault, or if the catalog says that already.
	resolve(r *resolver) (*Edit, error)
}

// Resolve checks a request, and returns its edit with any warnings. The edit is nil if it would change nothing.
func (c *Catalog) Resolve(request Request, now int64) (_ *Edit, warnings []string, _ error) {
	r := &resolver{draft{head: c.head, zone: c.zone, currencies: map[string]bool{}}, c, now}
	for _, t := range slices.Concat(c.head.Tariffs...) {
		r.currencies[t.Currency] = true
	}
	edit, err := request.resolve(r)
	if r.faults.Count > 0 {
		return nil, nil, fmt.Errorf("%w: %s", books.ErrInvalid, strings.Join(someTexts(r.faults.List), "; "))
	}
	return edit, someTexts(r.warnings), err
}

// someTexts leaves out the remarks' places, since a request has no lines.
func someTexts(remarks []Remark) (texts []string) {
	for _, remark := range remarks {
		texts = append(texts, remark.Text)
	}
	return firstFew(texts)
}

// firstFew bounds a list of sentences for people.
func firstFew(texts []string) []string {
	const shown = 20
	if len(texts) > shown {
		return append(texts[:shown], fmt.Sprintf("and %d more", len(texts)-shown))
	}
	return texts
}

// resolver reads one request for a catalog.
type resolver struct {
	draft
	catalog *Catalog
	now     int64
}

// nowhere is the place of a remark about a request.
const nowhere place = 0

// tableOf puts values where the readers of a file look for them. It leaves out those that are empty.
func tableOf(values map[string]string) *node {
	t := &node{shape: table}
	for key, text := range values {
		if text != "" {
			t.adopt(&node{key: key, text: strings.TrimSpace(text)})
		}
	}
	return t
}

func (r *resolver) parseTime(text string) (int64, error) {
	switch strings.ToLower(text) {
	case "now":
		return r.now, nil
	case "today":
		return r.catalog.dayStart(r.now), nil
	}
	return r.parseInstant(text)
}

func (r *resolver) parseCustomer(id string) (string, error) {
	if _, known := r.catalog.Customer(id); known && id != "" {
		return id, nil
	}
	var ids []string
	for _, customer := range r.catalog.Customers() {
		if customer.Name == id {
			return "", fmt.Errorf("that is a customer's name; write its id, %q", customer.ID)
		}
		ids = append(ids, customer.ID)
	}
	return "", errors.New("there is no such customer; " + parse.Suggest(clip(id), ids, "add it with meterd customer add"))
}

func (r *resolver) parseTariff(name string) (uint32, error) {
	if i, known := r.head.tariffIndex(name); known {
		return i, nil
	}
	var names []string
	for _, versions := range r.head.Tariffs {
		names = append(names, versions[0].Name)
	}
	return 0, errors.New("there is no such tariff; " + parse.Suggest(clip(name), names, "the tariffs are "+books.SomeOf(names)))
}

// CustomerRequest adds a customer, or changes one.
type CustomerRequest struct {
	ID    string
	IsNew bool
	// Details are by the file's keys. An empty one is removed.
	Details map[string]string
	// From starts the month from which the discount and tax apply. Without it they apply to all time.
	From string
}

func (q CustomerRequest) resolve(r *resolver) (*Edit, error) {
	parseID, verb := r.parseCustomer, "set"
	if q.IsNew {
		parseID, verb = parseName, "add"
	} else if len(q.Details) == 0 {
		r.fault(nowhere, "name a detail to change, such as the address")
	}
	id := required(&r.remarks, tableOf(map[string]string{"id": q.ID}), "id", parseID)
	was, exists := r.catalog.details(id)
	next := q.change(r, id, was)
	next.IsNew, next.Changed = !exists, changedKeys(r.catalog.detailPairs(was), r.catalog.detailPairs(next))
	switch {
	case exists && next.Changed == nil:
		return nil, nil
	case exists && q.IsNew:
		return nil, fmt.Errorf("%w: the customer %q exists, with another %s; change it with meterd customer set", books.ErrRefused, id, strings.Join(next.Changed, " and "))
	}
	summary := fmt.Sprintf("customer %s %s", verb, id)
	if exists {
		summary += ": " + strings.Join(next.Changed, ", ")
	} else if twin := slices.IndexFunc(r.head.Customers, func(c Customer) bool { return strings.EqualFold(c.ID, id) }); twin >= 0 {
		r.warn(nowhere, "there is a customer %q too, whose id differs only in case", r.head.Customers[twin].ID)
	}
	return &Edit{Summary: summary, Customer: id, Details: &next}, nil
}

// details returns those of a customer, or those that a new one starts with.
func (c *Catalog) details(id string) (_ Details, exists bool) {
	customer, exists := c.Customer(id)
	terms := c.head.Contracts[id]
	terms.Charges = nil
	return Details{Name: cmp.Or(customer.Name, id), contract: terms}, exists
}

// change returns a customer's details with those that the request has.
func (q CustomerRequest) change(r *resolver, id string, d Details) Details {
	t := tableOf(q.Details)
	given, from := r.readContract(t), q.monthStart(r)
	for _, key := range slices.Sorted(maps.Keys(q.Details)) {
		switch key {
		case "name":
			d.Name = optional(&r.remarks, t, key, id, parseName)
		case "address":
			d.Address = given.Address
		case "tax_id":
			d.TaxID = given.TaxID
		case "reference":
			d.Reference = given.Reference
		case "note":
			d.Note = given.Note
		case "language":
			d.Language = given.Language
		case "tax":
			d.Tax = d.Tax.changed(from, given.Tax)
		case "discount":
			d.Discount = d.Discount.changed(from, given.Discount)
		default:
			r.fault(nowhere, "a customer has no %.100q", key)
		}
	}
	return d
}

func (q CustomerRequest) monthStart(r *resolver) int64 {
	from := optional(&r.remarks, tableOf(map[string]string{"from": q.From}), "from", Always, r.parseTime)
	isRemoved := func(key string) bool { text, given := q.Details[key]; return given && text == "" }
	switch {
	case from == Always:
	case q.Details["tax"] == "" && q.Details["discount"] == "", isRemoved("tax"), isRemoved("discount"):
		r.fault(nowhere, `from dates only a discount or a tax, and needs its value, such as "0%%"; other details have no date`)
	case !r.startsMonth(from):
		r.faultMidMonth(nowhere, from, "to change the discount or tax")
	}
	return from
}

// changed returns the schedule with a percentage from an instant up to any later step. One for all time replaces the whole.
func (s schedule) changed(from int64, undated schedule) schedule {
	if from == Always || undated == nil {
		return undated
	}
	steps := slices.DeleteFunc(slices.Clone(s), func(old step) bool { return old.From == from })
	i, _ := slices.BinarySearchFunc(steps, from, func(old step, from int64) int { return cmp.Compare(old.From, from) })
	return slices.Insert(steps, i, step{from, undated[0].Percent})
}

// AssignRequest gives devices to a customer.
type AssignRequest struct {
	Devices                []string
	Customer, Tariff, From string
}

func (q AssignRequest) resolve(r *resolver) (*Edit, error) {
	t := tableOf(map[string]string{"customer": q.Customer, "tariff": q.Tariff, "from": q.From})
	customer := required(&r.remarks, t, "customer", r.parseCustomer)
	g := grant{
		tariff: optional(&r.remarks, t, "tariff", r.head.Default, r.parseTariff),
		from:   optional(&r.remarks, t, "from", r.now, r.parseTime), until: Forever,
	}
	r.checkDates(nowhere, g)
	e := r.move(r.readDevices(q.Devices), customer, g)
	if e != nil {
		e.Summary = fmt.Sprintf("assign %s to %s on %s from %s", books.SomeOf(e.Move.Devices), customer, e.Move.Tariff, r.catalog.instantText(g.from))
	}
	return e, nil
}

// UnassignRequest leaves devices with no owner.
type UnassignRequest struct {
	Devices []string
	Until   string
}

func (q UnassignRequest) resolve(r *resolver) (*Edit, error) {
	end := optional(&r.remarks, tableOf(map[string]string{"until": q.Until}), "until", r.now, r.parseTime)
	devices := r.readDevices(q.Devices)
	e := r.move(devices, "", grant{tariff: r.head.Default, from: end})
	if e != nil {
		e.Summary = fmt.Sprintf("unassign %s at %s", books.SomeOf(e.Move.Devices), r.catalog.instantText(end))
	}
	for _, device := range devices {
		if len(r.catalog.Assignments(device, Always, Forever)) == 0 {
			r.warn(nowhere, "the catalog never gives %q an owner; check the id", device)
		}
	}
	return e, nil
}

// readDevices returns each id once, in order.
func (r *resolver) readDevices(typed []string) (devices []string) {
	if len(typed) == 0 {
		r.fault(nowhere, "name at least one device")
	}
	for _, text := range typed {
		device, err := parseSheetID(sheet.Trim(text))
		switch {
		case err != nil:
			r.fault(nowhere, "device %.100q: %v", text, err)
		case r.catalog.tenures(device) != nil:
		case strings.Contains(device, "*"):
			r.fault(nowhere, "device %.100q: give exact ids; a pattern goes in the catalog's file", text)
		case strings.ContainsAny(device, parse.Wildcards+", "):
			r.warn(nowhere, "%.100q is taken as one exact id, not as a pattern or a list", device)
		default:
			r.checkSpelling(nowhere, device)
		}
		devices = append(devices, device)
	}
	slices.Sort(devices)
	return slices.Compact(devices)
}

// move returns the edit for those of the devices that it changes, or nil if there are none.
func (r *resolver) move(devices []string, customer string, g grant) *Edit {
	move := &Move{Tariff: r.head.tenureOf(g).tariff, From: g.from, Made: r.now}
	e := &Edit{Customer: customer, Move: move}
	for _, device := range devices {
		had := joined(r.catalog.tenures(device))
		if !slices.Equal(had, r.catalog.moved(device, had, e)) {
			move.Devices = append(move.Devices, device)
		}
		if planned := move.planned(had); planned != nil && (planned[0].customer != customer || planned[0].tariff != move.Tariff) {
			r.warn(nowhere, "%q still goes to %s on %s from %s, as planned; to change that, repeat this with that time",
				device, planned[0].customer, planned[0].tariff, r.catalog.instantText(planned[0].from))
		}
	}
	if move.Devices == nil {
		return nil
	}
	return e
}

// ChargeRequest adds a charge. One with an ID is added only once.
type ChargeRequest struct{ Customer, ID, Amount, Currency, Text, Date string }

func (q ChargeRequest) resolve(r *resolver) (*Edit, error) {
	t := tableOf(map[string]string{"customer": q.Customer, "id": q.ID, "amount": q.Amount, "currency": q.Currency, "text": q.Text, "date": cmp.Or(q.Date, "today")})
	customer, charge := required(&r.remarks, t, "customer", r.parseCustomer), r.readCharge(t, r.parseTime)
	// A call that is repeated tomorrow has another "today".
	_, undated := r.parseInstant(q.Date)
	for _, earlier := range r.head.Contracts[customer].Charges {
		repeated := charge
		if undated != nil {
			repeated.Date = earlier.Date
		}
		switch {
		case earlier.ID != charge.ID:
		case charge.ID == "":
			if r.catalog.chargeText(earlier) == r.catalog.chargeText(charge) {
				r.warn(nowhere, "%s has the same charge on that day already; a charge with an id is never added twice", customer)
			}
		case r.catalog.chargeText(earlier) == r.catalog.chargeText(repeated):
			return nil, nil
		default:
			return nil, fmt.Errorf("%w: %s has another charge with that id: %s", books.ErrRefused, customer, r.catalog.chargeText(earlier))
		}
	}
	summary := fmt.Sprintf("charge %s %s %s for %q on %s", customer, charge.amountText(), charge.Currency, charge.Text, r.catalog.instantText(charge.Date))
	return &Edit{Summary: summary, Customer: customer, Charge: &charge}, nil
}
