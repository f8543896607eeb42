package central

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/meterd/meterd/internal/central/catalogs"
	"github.com/meterd/meterd/internal/central/months"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// customerService lists the catalog's customers, and edits it without a file.
type customerService struct {
	pb.UnimplementedCustomerServiceServer
	invoices *invoiceService
}

func (s customerService) ListCustomers(context.Context, *pb.ListCustomersRequest) (*pb.ListCustomersResponse, error) {
	c, now := s.invoices.settler.Current().Catalog, time.Now().UnixMilli()
	if c == nil {
		return nil, catalogs.ErrNone
	}
	resp := &pb.ListCustomersResponse{}
	for customer, held := range c.Holdings(now) {
		buyer := c.Buyer(customer.ID)
		listed := &pb.Customer{
			Id: customer.ID, Name: customer.Name, Devices: int64(held.Devices), Patterns: held.Patterns,
			Address: buyer.Address, TaxId: buyer.TaxID, Reference: buyer.Reference, Language: string(buyer.Language), Note: buyer.Note,
			DiscountPercent: c.Discount(customer.ID, now).String(),
		}
		if tax := c.Tax(customer.ID, now); tax.Valid {
			listed.TaxPercent = tax.Decimal.String()
		}
		resp.Customers = append(resp.Customers, listed)
	}
	return resp, nil
}

func (s customerService) AddCustomer(ctx context.Context, req *pb.AddCustomerRequest) (*pb.AddCustomerResponse, error) {
	result, err := s.edit(ctx, req, false, catalog.CustomerRequest{ID: req.GetId(), IsNew: true, Details: givenDetails(req)})
	return &pb.AddCustomerResponse{Result: result}, err
}

func (s customerService) SetCustomer(ctx context.Context, req *pb.SetCustomerRequest) (*pb.SetCustomerResponse, error) {
	result, err := s.edit(ctx, req, req.GetBackdate(), catalog.CustomerRequest{ID: req.GetId(), Details: givenDetails(req), From: req.GetFrom()})
	return &pb.SetCustomerResponse{Result: result}, err
}

// givenDetails returns the optional fields that a request sets. Their names are the keys of a catalog's file.
func givenDetails(req proto.Message) map[string]string {
	details := map[string]string{}
	req.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.HasOptionalKeyword() {
			details[string(field.Name())] = value.String()
		}
		return true
	})
	return details
}

func (s customerService) AssignDevices(ctx context.Context, req *pb.AssignDevicesRequest) (*pb.AssignDevicesResponse, error) {
	result, err := s.edit(ctx, req, req.GetBackdate(), catalog.AssignRequest{Devices: req.GetDeviceIds(), Customer: req.GetCustomerId(), Tariff: req.GetTariff(), From: req.GetFrom()})
	return &pb.AssignDevicesResponse{Result: result}, err
}

func (s customerService) UnassignDevices(ctx context.Context, req *pb.UnassignDevicesRequest) (*pb.UnassignDevicesResponse, error) {
	result, err := s.edit(ctx, req, req.GetBackdate(), catalog.UnassignRequest{Devices: req.GetDeviceIds(), Until: req.GetUntil()})
	return &pb.UnassignDevicesResponse{Result: result}, err
}

func (s customerService) AddCharge(ctx context.Context, req *pb.AddChargeRequest) (*pb.AddChargeResponse, error) {
	result, err := s.edit(ctx, req, req.GetBackdate(), catalog.ChargeRequest{
		Customer: req.GetCustomerId(), ID: req.GetId(), Amount: req.GetAmount(), Currency: req.GetCurrency(), Text: req.GetText(), Date: req.GetDate(),
	})
	return &pb.AddChargeResponse{Result: result}, err
}

// editRequest is what the requests of all edits have.
type editRequest interface {
	GetDryRun() bool
	GetAppliedBy() string
}

func (s customerService) edit(ctx context.Context, req editRequest, backdate bool, request catalog.Request) (*pb.EditResult, error) {
	by, err := s.invoices.author(ctx, req.GetAppliedBy())
	if err != nil {
		return nil, err
	}
	verdict, err := s.invoices.months.Edit(ctx, months.Editing{Request: request, By: by, DryRun: req.GetDryRun(), Backdate: backdate})
	return &pb.EditResult{
		Outcome: outcomes[verdict.Outcome], Version: catalogVersion(&verdict.Version), Differences: api.Map(verdict.Differences, api.InvoiceDifference),
		ClosedMonths: verdict.ClosedMonths, Warnings: verdict.Warnings,
	}, err
}
