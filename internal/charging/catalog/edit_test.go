package catalog

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/meterd/meterd/internal/books"
)

// editor edits a catalog at noon on 15 June 2026, and keeps what central would.
type editor struct {
	t           *testing.T
	toml, sheet string
	*Catalog
	edits []*Edit
	now   int64
}

func newEditor(t *testing.T, toml, sheet string) *editor {
	return &editor{t: t, toml: toml, sheet: sheet, Catalog: mustRead(t, toml, sheet), now: at("2026-06-15T04:00:00Z")}
}

// edit returns the warnings.
func (e *editor) edit(requests ...Request) (all string) {
	e.t.Helper()
	for _, request := range requests {
		edit, warnings, err := e.Resolve(request, e.now)
		require.NoError(e.t, err)
		if all += strings.Join(warnings, "\n"); edit != nil {
			e.Catalog, e.edits = e.With(edit), append(e.edits, edit)
		}
	}
	return all
}

// shown returns the files with the edits, which must read back as the very same catalog.
func (e *editor) shown() (toml, sheet string) {
	e.t.Helper()
	var newTOML, newSheet strings.Builder
	typed, naming := e.toml, "assignments = \"devices.csv\"\n"
	if e.sheet != "" {
		typed = naming + typed
		require.NoError(e.t, RewriteSheet(&newSheet, strings.NewReader(typed), func() io.Reader { return strings.NewReader(e.sheet) }, e.edits))
	}
	require.NoError(e.t, e.RewriteTOML(&newTOML, strings.NewReader(typed), e.edits))
	toml, sheet = strings.TrimPrefix(newTOML.String(), naming), newSheet.String()
	again, _, err := read(toml, sheet)
	require.NoError(e.t, err, toml)
	require.Equal(e.t, Hash(e.Encode()), Hash(again.Encode()), "%s\n%s", toml, sheet)
	return toml, sheet
}

func (e *editor) history(device string) string {
	var texts []string
	for _, a := range e.Assignments(device, Always, Forever) {
		texts = append(texts, fmt.Sprintf("%s %s [%s, %s)", a.Customer.ID, a.Tariff.Name, e.instantText(a.From), e.instantText(a.Until)))
	}
	return strings.Join(texts, "; ")
}

func assign(device, customer, tariff, from string) Request {
	return AssignRequest{[]string{device}, customer, tariff, from}
}

func unassign(device, until string) Request { return UnassignRequest{[]string{device}, until} }

func set(id, key, value string) CustomerRequest {
	return CustomerRequest{ID: id, Details: map[string]string{key: value}}
}

func router(id string) ChargeRequest { return ChargeRequest{"acme", id, "120", "cny", "Router", ""} }

const twoCustomers = plans + `
[[customer]]
id = "acme"
devices = [{ match = "truck-*", tariff = "fleet" }, { match = "cam", from = 2026-03-01 }] # as typed

# Our second customer.
[[customer]]
name = "Birch" # as typed
id = "birch"
`

func TestWhatAMoveDoesToADevicesAssignments(t *testing.T) {
	const noon = "2026-06-15T12:00:00+08:00"
	for _, test := range []struct {
		why, device string
		requests    []Request
		want, warns string
	}{
		{"it ends the present one", "cam", []Request{assign("cam", "birch", "fleet", "")}, "acme standard [2026-03-01, " + noon + "); birch fleet [" + noon + ", )", ""},
		{"it may begin before the present one", "cam", []Request{assign("cam", "birch", "", "1.2.2026")}, "birch standard [2026-02-01, )", ""},
		{"one that is planned stays", "cam", []Request{assign("cam", "birch", "", "2026-08-01"), unassign("cam", "today")},
			"acme standard [2026-03-01, 2026-06-15); birch standard [2026-08-01, )", `"cam" still goes to birch on standard from 2026-08-01`},
		{"its own time cancels a plan", "new", []Request{assign("new", "birch", "", "2026-08-01"), unassign("new", "2026-08-01")}, "", ""},
		{"it takes back a planned end", "cam", []Request{unassign("cam", "2026-08-01"), assign("cam", "acme", "", "")}, "acme standard [2026-03-01, )", ""},
		{"a pattern lets go", "truck-1", []Request{unassign("truck-1", "")}, "acme fleet [, " + noon + ")", ""},
		{"a pattern does not take a device back", "truck-1", []Request{assign("truck-1", "birch", "", "2026-07-01"), unassign("truck-1", "2026-08-01")},
			"acme fleet [, 2026-07-01); birch standard [2026-07-01, 2026-08-01)", ""},
		{"an id from a Windows file", "new", []Request{assign(" new\r", "acme", "", "2026-07-01")}, "acme standard [2026-07-01, )", ""},
		{"a list is one id", "a", []Request{assign("a,b", "acme", "", "")}, "", "not as a pattern or a list"},
		{"a mistyped id", "cma", []Request{unassign("cma", "")}, "", `never gives "cma" an owner`},
	} {
		e := newEditor(t, twoCustomers, "")
		warnings := e.edit(test.requests...)
		require.Equal(t, test.want, e.history(test.device), test.why)
		require.Contains(t, warnings, test.warns, test.why)
		require.Equal(t, test.warns == "", warnings == "", test.why)
		e.shown()
	}
}

func TestADeviceThatAPatternHasLetGoIsNoOnesEverywhere(t *testing.T) {
	e := newEditor(t, twoCustomers+"[[tariff]]\nname = 'own'\ncurrency = 'CNY'\nper = 'month'\nfee = 1", "")
	e.edit(unassign("truck-1", ""))
	for id := range e.Listed(e.now, Forever, nil) {
		require.Equal(t, "cam", string(id))
	}
	_, hasTwin := e.CaseTwin("Cam", e.now, Forever)
	require.True(t, hasTwin)
	twin, _ := e.CaseTwin("Truck-1", e.now, Forever)
	require.NotEmpty(t, twin.Owner)
	sent, err := Decode(e.ForGateways().Encode())
	require.NoError(t, err)
	require.NotEmpty(t, sent.Terms("truck-1", e.now-1).Customer)
	require.Empty(t, sent.Terms("truck-1", e.now).Customer)
	require.Equal(t, "standard", sent.Terms("truck-1", e.now).Tariff.Name)
}

func TestARequestIsRefusedWithItsCause(t *testing.T) {
	e := newEditor(t, twoCustomers+"[[tariff]]\nname = 'later'\ncurrency = 'CNY'\nfrom = 2027-01-01\nfee = 1", "")
	e.edit(router("order-1"))
	for says, request := range map[string]Request{
		`did you mean "acme"?`:              assign("d", "acmee", "", ""),
		`write its id, "birch"`:             assign("d", "Birch", "", ""),
		"add it with meterd customer add":   set("zebra", "name", "Z"),
		"customer is missing":               assign("d", "", "", ""),
		`did you mean "fleet"?`:             assign("d", "acme", "flet", ""),
		"has no price before 2027-01-01":    assign("d", "acme", "later", ""),
		"it is ambiguous":                   unassign("cam", "02/03/2026"),
		"a pattern goes in":                 assign("cam-*", "acme", "", ""),
		"lost its digits":                   assign("8.98601E+18", "acme", "", ""),
		"must not be empty":                 assign(" ", "acme", "", ""),
		"at least one device":               UnassignRequest{},
		"name a detail":                     CustomerRequest{ID: "acme"},
		"with its sign":                     set("acme", "discount", "10"),
		"without control characters":        set("acme", "name", "A\x1b[2J"),
		"is not the start of a month":       CustomerRequest{"acme", false, map[string]string{"tax": "7%"}, "2026-07-02"},
		"from dates only a discount or a t": CustomerRequest{"acme", false, map[string]string{"address": "x"}, "2026-07-01"},
		"three letters":                     ChargeRequest{"acme", "", "1", "yuan", "Router", ""},
		"amount is missing":                 ChargeRequest{"acme", "", "", "CNY", "Router", ""},
	} {
		_, _, err := e.Resolve(request, e.now)
		require.ErrorIs(t, err, books.ErrInvalid, says)
		require.ErrorContains(t, err, says)
	}
	for says, request := range map[string]Request{
		"exists, with another name":   CustomerRequest{ID: "birch", IsNew: true, Details: map[string]string{"name": "Beech"}},
		"another charge with that id": ChargeRequest{"acme", "order-1", "121", "CNY", "Router", ""},
	} {
		_, _, err := e.Resolve(request, e.now)
		require.ErrorIs(t, err, books.ErrRefused, says)
		require.ErrorContains(t, err, says)
	}
}

func TestOnlyAChargeWithoutAnIDIsAddedTwice(t *testing.T) {
	e := newEditor(t, twoCustomers, "")
	require.Empty(t, e.edit(router("order-1"), router("")))
	require.Contains(t, e.edit(router("")), "the same charge on that day")
	toml, _ := e.shown()
	e = newEditor(t, toml, "")
	e.now += 48 * 3600_000
	e.edit(router("order-1"))
	require.Empty(t, e.edits, "also days later, and after the file was applied")
	require.Len(t, e.head.Contracts["acme"].Charges, 3)
}

func TestTheFilesChangeOnlyWhereEditsDo(t *testing.T) {
	e := newEditor(t, twoCustomers, "Our SIMs\nnote;Device;Customer\n\"two\nlines\";=\"007\";acme\nkept;=\"008\";acme\n")
	e.edit(
		CustomerRequest{ID: "a1", IsNew: true, Details: map[string]string{"name": `Müller "&" Söhne`, "address": "Weg 1\n12345 Stadt"}},
		set("birch", "name", "Birch Ltd"), set("birch", "tax", "19%"), CustomerRequest{"birch", false, map[string]string{"tax": "20%"}, "2027-01-01"},
		assign("007", "a1", "fleet", "2026-07-01"), unassign("truck-[1]", "2026-07-01"), router("order-1"))
	toml, sheet := e.shown()
	require.Equal(t, "Our SIMs\nnote;Device;Customer\nkept;=\"008\";acme\n", sheet)
	require.Equal(t, plans+`
[[customer]]
id = "acme"
devices = [
  { match = "truck-*", tariff = "fleet" },
  { match = "007", until = 2026-07-01 },
  { match = "cam", from = 2026-03-01 },
] # as typed
charges = [{ date = 2026-06-15, text = "Router", amount = "120.00", currency = "CNY", id = "order-1" }]

# Our second customer.
[[customer]]
name = "Birch Ltd" # as typed
id = "birch"
tax = [
  { value = "19%" },
  { from = 2027-01-01, value = "20%" },
]

[[customer]]
id = "a1"
name = "Müller \"&\" Söhne"
address = "Weg 1\n12345 Stadt"
devices = [{ match = "007", tariff = "fleet", from = 2026-07-01 }]

[[unassigned]]
match = "truck-[1]"
exact = true
from = 2026-07-01
`, toml)
}

func TestWhatAFileWouldUndo(t *testing.T) {
	e := newEditor(t, twoCustomers, "")
	e.edit(CustomerRequest{ID: "cedar", IsNew: true}, set("acme", "note", "first"), set("acme", "note", "second"), router(""), router(""),
		AssignRequest{[]string{"d1", "d2"}, "birch", "", "2026-07-01"}, unassign("truck-1", "2026-07-01"))
	toml, _ := e.shown()
	undone := func(pairs ...string) []string {
		return e.Undone(mustRead(t, strings.NewReplacer(pairs...).Replace(toml), ""), e.edits)
	}
	require.Empty(t, undone(`"8.00"`, `"9.00"`, `"Birch"`, `"Beech"`, `"cam"`, `"camera"`), "none of these came from an edit")
	require.Equal(t, []string{`it drops the customer "cedar"`}, undone("cedar", "cypress"))
	require.Equal(t, []string{"it undoes version 3, customer set acme: note"}, undone("second", "first"))
	require.Equal(t, []string{"it undoes version 6, assign d1, d2 to birch on standard from 2026-07-01, for d2"}, undone(`"d2"`, `"d2", until = 2027-01-01`))
	require.Equal(t, []string{"it undoes version 6, assign d1, d2 to birch on standard from 2026-07-01, for d2"}, undone(`"d2"`, `"d2*"`))
	require.Equal(t, []string{"it undoes version 7, unassign truck-1 at 2026-07-01"}, undone(`"truck-1"`, `"truck-2"`))
	require.Equal(t, []string{`it undoes version 5, charge acme 120.00 CNY for "Router" on 2026-06-15`}, undone("},\n  { date", "}, # "))
	require.Empty(t, mustRead(t, twoCustomers, "").Undone(mustRead(t, twoCustomers+"note = 'x'", ""), e.edits), "edits that are gone already")
}

// layouts say much the same in the ways that TOML allows.
var layouts = []string{
	twoCustomers,
	"\ufeff" + strings.ReplaceAll(strings.TrimSpace(twoCustomers), "\n", "\r\n"),
	"customer = [\n{ id = 'birch', devices = [{ match = 'truck-1*' }] }, # one\n{ id = 'acme', devices = [{ match = 'truck-*' }] }]\nunassigned = [{ match = 'truck-2' }]\n" + plans,
	plans + "[[ \"customer\" ]] # one\n  id = 'birch'\n  [[customer.devices]]\n  match = 'truck-1*'\n[seller]\nname = 'We'\n[[customer.devices]]\nmatch = 'cam'\n" +
		"[[unassigned]]\nmatch = 'truck-2'\n[[customer]]\nid = 'acme'\naddress = '''\n[[customer]]\n'''\n[[customer.discount]]\nvalue = '5%'\n[[customer.devices]]\nmatch = 'truck-*'",
}

func TestRandomEditsAgreeWithTheirFilesTheirRecordsAndAModel(t *testing.T) {
	const day = 24 * 3600_000
	devices := []string{"cam", "truck-1", "truck-2", "007", "008", `a\b?`, "设备"}
	for seed := range uint64(120) {
		random := rand.New(rand.NewPCG(seed, 27))
		pick := func(among ...string) string { return among[random.IntN(len(among))] }
		toml, sheet := layouts[seed%4], pick("", "device,customer,until\r007,acme,2026-06-20\r008,birch,")
		if sheet != "" {
			toml = strings.TrimPrefix(toml, "\ufeff")
		}
		e := newEditor(t, toml, sheet)
		first := e.Catalog
		for range 15 {
			e.now += random.Int64N(day)
			customer, device := e.Customers()[random.IntN(len(e.Customers()))].ID, pick(devices...)
			from := e.now + random.Int64N(2)*(random.Int64N(20*day)-10*day)
			before, owner := e.Catalog, customer
			var request Request
			switch random.IntN(7) {
			case 0:
				request = CustomerRequest{ID: fmt.Sprint(pick("a", "b", "z"), e.now), IsNew: true}
			case 1:
				request = set(customer, pick("name", "address", "tax_id", "reference", "note"), pick("", "Ünï \"x\" \\ 中\u200b", "plain"))
			case 2:
				request = CustomerRequest{customer, false, map[string]string{pick("tax", "discount"): pick("0%", "7,7 %")}, pick("", "2026-07-01", "2026-05-01")}
			case 3:
				request = ChargeRequest{customer, fmt.Sprint(e.now), pick("-1.005", "12"), "CNY", "Router", e.instantText(from)}
			case 4:
				request, owner = unassign(device, e.instantText(from)), ""
			default:
				request = assign(device, customer, pick("", "fleet"), e.instantText(from))
			}
			e.edit(request)
			if _, unassigns := request.(UnassignRequest); unassigns || len(e.edits) > 0 && e.Catalog != before && e.edits[len(e.edits)-1].Move != nil {
				require.Equal(t, owner, e.Terms(device, max(from, e.now)).Customer.ID, seed)
				require.Equal(t, owner, e.Terms(device, from).Customer.ID, seed)
			}
			for _, other := range devices {
				end := Forever
				if other == device {
					end = from
				}
				require.Equal(t, owned(before, other, end), owned(e.Catalog, other, end), "seed %d: no other device or time changes", seed)
			}
			repeated, _, err := e.Resolve(request, e.now)
			require.NoError(t, err)
			require.Nil(t, repeated, seed)
		}
		e.shown()
		stored, err := json.Marshal(e.edits)
		require.NoError(t, err)
		var edits []*Edit
		require.NoError(t, json.Unmarshal(stored, &edits))
		require.Equal(t, e.Encode(), first.With(edits...).Encode(), seed)
		require.Equal(t, mustRead(t, toml, sheet).Encode(), first.Encode(), "edits leave the catalog before them alone")
		require.Empty(t, e.Undone(e.Catalog, edits), seed)
		require.NotEmpty(t, e.Undone(first, edits), seed)
	}
}

// owned gives a device's assignments before an instant, without the customers' names.
func owned(c *Catalog, device string, end int64) (tenures []tenure) {
	for _, a := range c.Assignments(device, Always, end) {
		tenures = append(tenures, tenure{a.Customer.ID, a.Tariff.Name, a.From, a.Until})
	}
	return tenures
}
