package billing

import "errors"

// Catalog says whose a device is, and by which tariff. A meter's subtasks call it side by side.
type Catalog interface {
	// WindowTariff returns the tariff of a device's window that starts at an instant. It has one for every window.
	WindowTariff(device string, start int64) *Tariff
	// AssignedSince returns since when a device has had the customer and tariff that it has at an instant, or from if that is later.
	AssignedSince(device string, from, at int64) int64
}

// UseCatalogs tells the meter how to open the catalog that a [Control] names. A catalog is too large to
// be input itself. While open gives nil, the settings' tariffs apply. Call it before the meter runs.
func (m *Meter) UseCatalogs(open func(name string) (Catalog, error)) { m.openCatalog = open }

var errNoCatalogs = errors.New("a catalog is in force, and the meter has no way to open it")

// loadCatalog opens the one that the rulebook names.
func (m *Meter) loadCatalog() (err error) {
	if m.book == nil || m.book.Catalog == "" {
		return nil
	}
	if m.openCatalog == nil {
		return errNoCatalogs
	}
	m.catalog, err = m.openCatalog(m.book.Catalog)
	return err
}

// tariff prices a new bill. The newest catalog does so whenever the window began, since central would settle it by that.
func (m *Meter) tariff(device string, w Window) *Tariff {
	if m.catalog != nil {
		return m.catalog.WindowTariff(device, w.Start)
	}
	return m.book.tariff(device, w)
}
