package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const seller = `
[seller]
name = "Example Networks GmbH"
address = "Beispielweg 1\n12345 Musterstadt"
tax_id = "DE000000000"
tax = [{ from = 2027-01-01, value = "20%" }, { value = "19%" }]
due_days = 14
payment = "IBAN DE00"
language = "de"
`

const contractOfAcme = `address = """
    1 Ice Road
    Oslo
"""
tax_id = ""
reference = 4411
language = "EN"
discount = [{ from = 2026-04-01, value = "10%" }]
tax = [{ from = 2026-06-01, value = "0%" }]
note = "Reverse charge"
charges = [
  { date = 2026-05-01, text = "Refund", amount = -20.5, currency = "cny" },
  { date = 2026-04-01, text = "Router", amount = "120.00", currency = "CNY" },
]
`

func TestAContractAndItsSellerSurviveEncoding(t *testing.T) {
	toml := plans + owners + contractOfAcme + seller
	require.Empty(t, warningsOf(t, toml, ""))
	c, err := Decode(mustRead(t, toml, "").Encode())
	require.NoError(t, err)
	require.Equal(t, Seller{"Example Networks GmbH", "Beispielweg 1\n12345 Musterstadt", "DE000000000", "IBAN DE00", 14}, c.Seller())
	require.Equal(t, Buyer{Address: "1 Ice Road\nOslo", Reference: "4411", Note: "Reverse charge", Language: English}, c.Buyer("acme"))
	require.Equal(t, Buyer{Language: German}, c.Buyer("birch"))

	april, may, june, next := at("2026-03-31T16:00:00Z"), at("2026-04-30T16:00:00Z"), at("2026-05-31T16:00:00Z"), at("2026-12-31T16:00:00Z")
	require.Equal(t, "0 10 0", fmt.Sprint(c.Discount("acme", april-1), c.Discount("acme", april), c.Discount("birch", april)))
	require.Equal(t, "19 0 0", fmt.Sprint(c.Tax("acme", june-1).Decimal, c.Tax("acme", june).Decimal, c.Tax("acme", next).Decimal), "the seller's holds until the customer's begins")
	require.Equal(t, "19 20 20 0", fmt.Sprint(c.Tax("birch", next-1).Decimal, c.Tax("birch", next).Decimal, c.Tax("gone", next).Decimal, c.Tax("", next).Decimal))
	charges := func(from, to int64) (texts []string) {
		for customer, charge := range c.Charges(from, to) {
			texts = append(texts, fmt.Sprintf("%s %s %s %s", customer.ID, charge.Text, charge.Amount, charge.Currency))
		}
		return texts
	}
	require.Equal(t, []string{"acme Router 120 CNY"}, charges(april, may))
	require.Equal(t, []string{"acme Router 120 CNY", "acme Refund -20.5 CNY"}, charges(Always, Forever))
}

func TestTheNewKeysAsTheyAreTyped(t *testing.T) {
	hash := func(toml string) string { return Hash(mustRead(t, toml, "").Encode()) }
	want := hash(plans + acme + "tax = '7.7%'\ndiscount = '0%'\naddress = \"a\\nb\"")
	for _, tax := range []string{`"7.70 %"`, `"7,7%"`, "'7,7\u00a0%'", `"7.7％"`, `[{ value = "7.7%" }]`} {
		require.Equal(t, want, hash(plans+acme+"discount = 0\naddress = '''\r\n a\r\n\tb\r\n'''\ntax = "+tax), tax)
	}
	want = hash(plans)
	require.Equal(t, want, hash(strings.Replace(plans, `price_per_mb = "0.002"`, `price_per_gb = "2.00"`, 1)))
	require.Equal(t, want, hash(plans+"fee_basis = 'Assigned'\nprorate = true\n[seller]"), "those are the defaults")
	require.Equal(t, want, hash(strings.Replace(plans, "tiers", "prorate = false\ntiers", 1)), "with no fee and no month, there is nothing to share")
}

func TestAFaultInAContractIsGivenWithItsLine(t *testing.T) {
	const charge = "charges = [{ date = 2026-04-05, text = 'Router', amount = '120', currency = 'CNY' }]"
	for line, want := range map[string]string{
		`discount = "110%"`:            `discount "110%": it must be a percentage from 0 to 100`,
		`discount = "-1%"`:             `discount "-1%"`,
		`discount = "1,000%"`:          `discount "1,000%"`,
		`tax = 19`:                     `tax "19": .* with its sign`,
		`tax = 0.19`:                   `tax "0.19": .* with its sign`,
		`tax = ""`:                     `tax ""`,
		`tax = []`:                     `tax: it must be a percentage such as "19%", or a list`,
		`tax = ["19%"]`:                `tax: it must be`,
		`tax = { value = "19%" }`:      `tax: it must be`,
		`tax = [{ value = "100.5%" }]`: `value "100.5%"`,
		`vat = "19%"`:                  `unknown key "vat"; write tax`,
		`due_days = 14`:                `unknown key "due_days"; it belongs under \[seller\]`,
		`language = "fr"`:              `language "fr": it must be "en", "de" or "zh"`,
		`note = "a\u001b[2J"`:          `note .* control characters`,
		`reference = "a\nb"`:           `reference .* one line`,

		`tax = [{ value = "19%" }, { value = "20%" }]`:       `the tax on line 19 has the same from`,
		`discount = [{ from = 2026-04-02, value = "5%" }]`:   `from .* is not the start of a month .* to change the discount`,
		strings.Replace(charge, "120", "120,00", 1):          `amount "120,00": it must be a decimal with a point`,
		strings.Replace(charge, "120", "--1", 1):             `amount "--1"`,
		strings.Replace(charge, "Router", "", 1):             `text "": it must not be empty`,
		strings.Replace(charge, ", currency = 'CNY'", "", 1): `currency is missing`,
	} {
		requireFaults(t, faultsOf(t, plans+acme+line, ""), `^catalog.toml:19: `+want)
	}
	requireFaults(t, faultsOf(t, plans+"[[seller]]", ""), `:16: .* single brackets`)
	requireFaults(t, faultsOf(t, plans+"[seller]\ndue_days = -1\nlanguage = 'Deutsch'\ntax = '119%'", ""), `:17: due_days "-1"`, `:18: language`, `:19: tax "119%"`)
}

func TestAFaultInATariffsNewKeysIsGivenWithItsLine(t *testing.T) {
	for _, test := range []struct{ old, with, want string }{
		{`"0.002"`, `"0.002", price_per_gb = 2`, `:15: a tier takes price_per_mb or price_per_gb, not both`},
		{`"0.01"`, `"0.01", increment = "1MB"`, `:7: only a monthly tariff has an increment`},
		{`"0.002"`, `"0.002", increment = "0GB"`, `:15: increment "0GB": it must be above zero`},
		{`price_per_mb = "0.002"`, `price_per_gb = "1e-29"`, `:15: price_per_gb .* places`},
		{`fee =`, "fee_basis = 'heard'\nfee =", `:14: fee_basis "heard": it must be "assigned" or "active"`},
		{`fee =`, "prorate = 'no'\nfee =", `:14: prorate "no": it must be true or false`},
		{`tiers =`, "fee = 1\n[[tariff]]\nname = 'standard'\ncurrency = 'CNY'\nfrom = 2026-03-02\nprorate = false\nfee = 1\ntiers =", `:11: .* to change fee_basis or prorate`},
	} {
		requireFaults(t, faultsOf(t, strings.Replace(plans, test.old, test.with, 1), ""), test.want)
	}
	_, _, err := ReadSettings("meterd.toml", []byte("tariff = [{ name = 'a', currency = 'CNY', tiers = [{ above = 0, price_per_gb = 1, increment = '1MB' }] }]"))
	require.ErrorContains(t, err, "only a monthly tariff of the catalog has an increment")
}

func TestLikelySlipsInAContractAreWarnedOf(t *testing.T) {
	requireFaults(t, warningsOf(t, strings.Replace(plans, `"0.002"`, `"0.002", increment = 1`, 1)+acme+`address = 'a\nb'
charges = [
  { date = 2026-04-05, text = "Router", amount = "1.200", currency = "CNY" },
  { date = 2026-04-05, text = "Router", amount = "120.00", currency = "CYN" },
]`, ""), `:15: increment 1 is in bytes`, `:19: address will be printed with \\n`, `:21: amount 1.200 will be invoiced as 1.20 CNY`, `:22: no tariff is in CYN`)
}
