package scope

import (
	"context"
	"crypto/cipher"
	"errors"

	"google.golang.org/grpc"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/charging/catalog"
	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Central is what the rule needs to know of central.
type Central interface {
	// Catalog returns the newest. A customer's token exists only once there is one.
	Catalog() *catalog.Catalog
	// Owned returns the parts of [from, to) in which a customer had each of some devices.
	Owned(customer string, devices []string, from, to int64) (books.Spans, error)
	// Gateways returns the id of every gateway.
	Gateways() []string
}

// Rule stands between every caller and the services. The zero value is a gateway's, which answers no customer.
type Rule struct {
	central Central
	// sealer hides the gateway's name in a page token.
	sealer cipher.AEAD
}

// NewRule makes central's rule.
func NewRule(central Central) *Rule { return &Rule{central, newSealer()} }

// Call makes a unary call for the context's caller, if the method's scope lets it in.
func (r *Rule) Call(ctx context.Context, method string, request any, handler grpc.UnaryHandler) (any, error) {
	caller := access.CallerOf(ctx)
	if err := caller.May(Of(method)); err != nil {
		return nil, err
	}
	if caller.SeesAll() || Of(method) == access.Anyone {
		return handler(ctx, request)
	}
	if r.central == nil {
		return nil, access.ErrNotOwn
	}
	response, err := view{r, caller.Customer}.call(ctx, request, handler)
	return response, discreet(err)
}

// view is what one customer may read.
type view struct {
	*Rule
	customer string
}

// call refuses a method that is open to customers, until it has a case here.
func (v view) call(ctx context.Context, request any, handler grpc.UnaryHandler) (any, error) {
	switch req := request.(type) {
	case *pb.GetTimeZoneRequest:
		return handler(ctx, req)
	case *pb.ListInvoicesRequest:
		return v.listInvoices(req, asking[*pb.ListInvoicesResponse](ctx, req, handler))
	case *pb.ListAlertsRequest:
		return v.listAlerts(req, asking[*pb.ListAlertsResponse](ctx, req, handler))
	case *pb.ListEntriesRequest:
		return v.listEntries(req, asking[*pb.ListEntriesResponse](ctx, req, handler))
	case *pb.GetTotalsRequest:
		return v.getTotals(req, asking[*pb.GetTotalsResponse](ctx, req, handler))
	case *pb.ExplainEntryRequest:
		return v.explainEntry(req, asking[*pb.ExplainEntryResponse](ctx, req, handler))
	}
	return nil, access.ErrNotOwn
}

// asking returns a function that makes the call, with the request as it is by then.
func asking[Response any](ctx context.Context, request any, handler grpc.UnaryHandler) func() (Response, error) {
	return func() (none Response, _ error) {
		response, err := handler(ctx, request)
		if err != nil {
			return none, err
		}
		return response.(Response), nil
	}
}

// confine returns the customer's id for a request's field, unless the request names another.
func (v view) confine(named *string) (*string, error) {
	if named != nil && *named != v.customer {
		return nil, access.ErrNotOwn
	}
	return &v.customer, nil
}

func (v view) listAlerts(req *pb.ListAlertsRequest, ask func() (*pb.ListAlertsResponse, error)) (*pb.ListAlertsResponse, error) {
	if req.GetGatewayId() != "" || req.GetCustomerId() != "" && req.GetCustomerId() != v.customer {
		return nil, access.ErrNotOwn
	}
	req.CustomerId = v.customer
	return ask()
}

var errNoAnswer = errors.New("central cannot answer just now")

// discreet keeps an error that is about the request. Any other may name a gateway, a host or a file.
func discreet(err error) error {
	for _, kind := range []error{nil, books.ErrInvalid, books.ErrNotFound, access.ErrNotAllowed, context.Canceled, context.DeadlineExceeded} {
		if errors.Is(err, kind) {
			return err
		}
	}
	return errNoAnswer
}
