package books

// Owners says whose one device's windows are, over one month in UTC.
type Owners struct {
	Device string
	// Month is the month's start, in Unix milliseconds.
	Month int64
	// Stretches are in order, and the first starts with the month.
	Stretches []Ownership
}

// Ownership holds from an instant, in Unix milliseconds, until the next one's.
type Ownership struct {
	From int64
	// Month is that of the invoice. It is empty, like the rest, where the gateways' prices stand.
	Month                    string
	CustomerID, CustomerName string
	Tariff, Currency         string
	Credited                 bool
}
