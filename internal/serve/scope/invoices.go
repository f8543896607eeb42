package scope

import (
	"context"
	"slices"

	"github.com/meterd/meterd/internal/charging/invoice"
	"github.com/meterd/meterd/internal/charging/rating"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

func (v view) listInvoices(req *pb.ListInvoicesRequest, ask func() (*pb.ListInvoicesResponse, error)) (_ *pb.ListInvoicesResponse, err error) {
	if req.CustomerId, err = v.confine(req.CustomerId); err != nil {
		return nil, err
	}
	month, err := ask()
	if err != nil {
		return nil, err
	}
	month.WaitingFor, month.SimulatedDevicesLeftOut = vaguely(month.GetWaitingFor()), 0
	for _, document := range month.GetInvoices() {
		document.WaitingFor = vaguely(document.GetWaitingFor())
	}
	return month, nil
}

// vaguely says what a month waits for, without the gateways and devices that the causes name.
func vaguely(causes []string) []string {
	switch {
	case len(causes) == 0:
		return nil
	case slices.Contains(causes, invoice.MonthsEnd):
		return []string{invoice.MonthsEnd}
	}
	return []string{"usage that may still come"}
}

// The pages take these figures from the rating, and not from a service.

// Month returns the caller's part of what read gives.
func (*Rule) Month(ctx context.Context, read func() (*invoice.Month, error)) (*invoice.Month, error) {
	caller := access.CallerOf(ctx)
	if caller.SeesAll() {
		return read()
	}
	if err := caller.May(access.Customers); err != nil {
		return nil, err
	}
	whole, err := read()
	if err != nil {
		return nil, discreet(err)
	}
	own := whole.Of(caller.Customer)
	own.WaitingFor, own.SimulatedLeftOut = vaguely(own.WaitingFor), 0
	for i := range own.Invoices {
		own.Invoices[i].WaitingFor = vaguely(own.Invoices[i].WaitingFor)
	}
	return own, nil
}

// Carried returns what read gives of one customer, if the caller may see that customer.
func (*Rule) Carried(ctx context.Context, customer string, read func() (*invoice.Carried, error)) (*invoice.Carried, error) {
	caller := access.CallerOf(ctx)
	if !caller.Sees(customer) {
		return nil, access.ErrNotOwn
	}
	carried, err := read()
	if !caller.SeesAll() {
		err = discreet(err)
	}
	return carried, err
}

// Credits cuts credits to the time in which the caller had their devices.
func (r *Rule) Credits(ctx context.Context, all []rating.Credit) (own []rating.Credit, _ error) {
	caller := access.CallerOf(ctx)
	if caller.SeesAll() {
		return all, nil
	}
	if err := caller.May(access.Customers); err != nil {
		return nil, err
	}
	for _, credit := range all {
		spans, err := r.central.Owned(caller.Customer, []string{credit.Device}, credit.From, credit.To)
		if err != nil {
			return nil, discreet(err)
		}
		for _, span := range spans {
			credit.From, credit.To = span.From, span.To
			own = append(own, credit)
		}
	}
	return own, nil
}
