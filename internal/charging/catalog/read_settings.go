package catalog

import (
	"errors"
	"fmt"
	"time"

	"github.com/meterd/meterd/billing"
	"github.com/meterd/meterd/internal/charging/alert"
)

// ReadSettings reads the [[tariff]] and [[alert]] tables of a gateway's settings file, and stops at the first fault.
// The caller checks the file's syntax and its other keys.
func ReadSettings(name string, text []byte) (tariffs billing.Tariffs, _ []alert.Rule, _ error) {
	root := readDocument(text, &remarks{})
	if root == nil {
		return nil, nil, fmt.Errorf("%s: this is not TOML", name)
	}
	d := &draft{remarks: remarks{tomlName: name}}
	tariffTables := d.tables(root, "tariff", doubleBrackets("tariff"))
	alertTables := d.tables(root, "alert", doubleBrackets("alert")+"; where they go is under [alerts]")
	if d.faults.Count > 0 {
		return nil, nil, errors.New(d.faults.List[0].String())
	}
	for i, t := range tariffTables {
		if tariffs = append(tariffs, d.readOwnTariff(t)); d.faults.Count > 0 {
			return nil, nil, fmt.Errorf("%s: tariff %d: %s", d.name(t.place()), i+1, d.faults.List[0].Text)
		}
	}
	if fault, ok := errors.AsType[*billing.TariffError](tariffs.Validate()); ok && root.child("tariff") != nil {
		at := placeOf(root, "tariff")
		if tariffs != nil {
			at = tariffTables[fault.Index].place()
		}
		return nil, nil, fmt.Errorf("%s: %w", d.name(at), fault)
	}
	for i, t := range alertTables {
		if t.child("customers") != nil {
			d.fault(t.place(), "a gateway knows no customers; put this alert in the catalog")
		}
		if d.readAlert(t); d.faults.Count > 0 {
			return nil, nil, fmt.Errorf("%s: alert %d: %s", d.name(t.place()), i+1, d.faults.List[0].Text)
		}
	}
	return tariffs, d.head.Alerts, nil
}

// readOwnTariff reads a tariff of the settings. Unlike a catalog's, it names its devices and prices only windows.
func (d *draft) readOwnTariff(t *node) billing.Tariff {
	d.onlyKeys(t, "name", "currency", "devices", "from", "tiers")
	return billing.Tariff{
		Name:     required(&d.remarks, t, "name", parseName),
		Currency: required(&d.remarks, t, "currency", parseCurrency),
		From:     optional(&d.remarks, t, "from", time.Time{}, parseWithOffset),
		Devices:  d.texts(t, "devices", devicesHint),
		Tiers:    windowTiers(d.readTiers(t, "only a monthly tariff of the catalog has an increment")),
	}
}

// parseWithOffset reads a time that is the same instant in any zone, since settings name none.
func parseWithOffset(text string) (time.Time, error) {
	instant, err := parseInstant(text, time.UTC)
	if elsewhere, _ := parseInstant(text, time.FixedZone("", 3600)); err != nil || elsewhere != instant {
		return time.Time{}, errors.New("it needs a time and a zone, as 2026-03-01T00:00:00+08:00 has")
	}
	return time.UnixMilli(instant).UTC(), nil
}
