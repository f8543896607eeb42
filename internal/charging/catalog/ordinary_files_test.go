package catalog

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestADateWithOneReadingIsRead(t *testing.T) {
	for want, spellings := range map[string][]string{
		"2026-03-02T00:00:00Z": {
			"02.03.2026", "2.3.2026", "2. 3. 2026", "2026. 3. 2.", "2026年3月2日", "20260302", "2 Mar 2026", "02-MAR-2026", "02Mar2026", "2-Mar-26",
			"2nd March 2026", "March 2, 2026", "Mar. 2nd 2026", "Monday, March 2, 2026", "Mon 2 Mar 2026", "2026-Mar-02",
			"2. März 2026", "02. Mrz 2026", "2 mars 2026", "2 de marzo de 2026", "2\u00a0Mar\u00a02026",
		},
		"2026-03-13T00:00:00Z": {"13/03/2026", "3/13/2026", "13-03-2026"},
		"2026-03-03T00:00:00Z": {"03/03/2026"},
		"2026-09-01T00:00:00Z": {"1 Sept 2026", "1st September 2026"},
		"2026-10-01T13:30:00Z": {"01.10.2026 13:30", "1.10.2026, 13:30:00", "Oct 1, 2026 1:30\u202fPM", "1 Okt 2026 15:30 +02:00"},
	} {
		for _, typed := range spellings {
			got, err := parseInstant(typed, time.UTC)
			require.NoError(t, err, typed)
			require.Equal(t, at(want), got, typed)
		}
	}
}

func TestADateWithTwoReadingsOrNoneIsRefused(t *testing.T) {
	for typed, want := range map[string]string{
		"02/03/2026":       "ambiguous; .* 2026-03-02 for 2 March or 2026-02-03 for 3 February",
		"2-3-2026 10:00":   "ambiguous",
		"13.03.26":         "two digits",
		"3/13/26":          "two digits",
		"31-Dec-99":        "two digits",
		"46094":            "count of days",
		"03.13.2026":       "no such date",
		"13/13/2026":       "no such date",
		"31 Apr 2026":      "no such date",
		"1 jui 2026":       "no one month",
		"1 Smarch 2026":    "no one month",
		"March 2026":       "must be a date",
		"Mar-26":           "must be a date",
		"2.3.2026 25:00":   "no such time",
		"2.3.2026 at noon": "must be a date",
	} {
		requireFaults(t, faultsOf(t, plans+acme, "device;customer;from\nx;acme;"+typed), `^devices.csv:2: from "`+typed+`": .*`+want)
	}
}

func TestACellMayBeAFormulaOfText(t *testing.T) {
	want := mustRead(t, plans+acme, "device,customer,from\n007,acme,2026-03-10\n\"a,b\",acme,\nYQ==,acme,\nYg==,acme,\n").Encode()
	const sheet = "19\" racks\n" + `="device",="customer",from,note
="007", ="acme",="10.03.2026","two
lines"
="a,b",acme,=""
"YQ==",acme,
YQ==,acme,="2026-03-10"`
	require.Equal(t, want, mustRead(t, plans+acme, strings.Replace(sheet, `YQ==,acme,="2026-03-10"`, `="Yg==",acme`, 1)).Encode())
	requireFaults(t, faultsOf(t, plans+acme, sheet), `:7: device "YQ==" goes to "acme" here while devices.csv:6`)
	requireFaults(t, faultsOf(t, plans+acme, "device,customer,note\na,acme,=\"never closed\nb,acme,\n"), `:2: .*quote`)
}

func TestASheetWithoutItsHeadersIsToldWhatItHas(t *testing.T) {
	for sheet, want := range map[string]string{
		"SIM Nr,customer\n1,acme\n":                  `:1: .* "SIM Nr", "customer"; rename`,
		"Our SIMs;;\n\nICCID;Kunde;\n1;acme;fleet\n": `:3: .* "ICCID", "Kunde"; rename`,
		"Printed,today\ndevice\towner\n1\tacme\n":    `:2: .* "device", "owner"; rename`,
		"PK\x03\x04\x14,\x00\x06\n":                  `:1: .* save the sheet as CSV`,
		"\n":                                         `:1: the sheet is empty`,
	} {
		requireFaults(t, faultsOf(t, plans+acme, sheet), want)
	}
}

func TestASheetWithNoRowsIsWarnedOf(t *testing.T) {
	requireFaults(t, warningsOf(t, plans+owners, "Devices\ndevice,customer\n,\n\n"), `^devices.csv:2: the sheet has no rows`)
	require.Empty(t, warningsOf(t, plans+acme, "device,customer\nx,acme\n"))
}

func TestADayThatNoOneOwnsIsWarnedOf(t *testing.T) {
	requireFaults(t, warningsOf(t, plans+acme+`devices = [
  { match = "cam-[0-9]", until = 2026-03-31 },
  { match = "cam-[0-9]", from = 2026-04-01 },
  { match = "truck-*", from = 2026-04-01 },
  { match = "truck-1*", until = 2026-03-31 },
  { match = "kept-*" },
]`, `device,customer,from,until
van-1,acme,2026-04-01,
van-1,acme,,2026-03-31
truck-2,acme,,2026-03-31
cam-1,acme,,2026-01-01
seamless,acme,,2026-04-01
seamless,acme,2026-04-01,
last-second,acme,,2026-03-31 23:59:59
last-second,acme,2026-04-01,
in-stock,acme,,2026-03-01
in-stock,acme,2026-04-01,
kept-1,acme,,2026-03-31
kept-1,acme,2026-04-01,
`),
		`^catalog.toml:\d+: "cam-\[0-9\]" is unowned from 2026-03-31T00:00:00\+08:00 until 2026-04-01T00:00:00\+08:00`,
		`^catalog.toml:\d+: "truck-1\*" is unowned`,
		`^devices.csv:4: "truck-2" is unowned .* where catalog.toml:\d+ begins`,
		`^devices.csv:3: "van-1" is unowned .* where devices.csv:2 begins`,
	)
}

func TestAWindowThatAMidnightCutsIsRefused(t *testing.T) {
	for _, c := range []struct {
		zone            string
		window, fitting time.Duration
	}{
		{"Asia/Kathmandu", time.Minute, time.Minute},
		{"Asia/Kathmandu", time.Hour, 15 * time.Minute},
		{"Asia/Kolkata", time.Hour, 30 * time.Minute},
		{"Asia/Shanghai", 8 * time.Hour, 8 * time.Hour},
		{"Asia/Shanghai", 24 * time.Hour, 8 * time.Hour},
		{"Europe/London", 2 * time.Hour, time.Hour}, // It is cut only in summer.
		{"UTC", 24 * time.Hour, 24 * time.Hour},
		{"UTC", 7 * time.Minute, time.Minute},
	} {
		err := mustRead(t, strings.Replace(plans, "Asia/Shanghai", c.zone, 1), "").CheckWindow(c.window, time.UnixMilli(at("2026-01-15T12:00:00Z")))
		if c.window == c.fitting {
			require.NoError(t, err, c)
		} else {
			require.ErrorContains(t, err, "such as "+c.fitting.String(), c)
		}
	}
}

func TestANoBreakSpaceIsNamed(t *testing.T) {
	requireFaults(t, faultsOf(t, strings.Replace(plans, "fee =", "fee\u00a0=", 1), ""), `:14: .* a no-break space, U\+00A0`)
	requireFaults(t, faultsOf(t, strings.Replace(plans, "5GB", "5\u00a0GB", 1), ""), `:15: .* a no-break space`)
}
