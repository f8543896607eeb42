// Package scope decides who may make each call, and cuts an answer down to a customer's own part.
// The gRPC server, the JSON routes and the pages all go through it.
package scope

import (
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/meterd/meterd/internal/serve/access"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Of returns the scope of a gRPC method, by its full name. No one may call a method that has none.
func Of(method string) access.Scope { return methods[method] }

var methods = map[string]access.Scope{
	grpc_health_v1.Health_Check_FullMethodName: access.Anyone,
	grpc_health_v1.Health_List_FullMethodName:  access.Anyone,
	grpc_health_v1.Health_Watch_FullMethodName: access.Anyone,

	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      access.Customers,
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: access.Customers,

	pb.AccessService_IssueCredentials_FullMethodName: access.Admins,
	pb.AccessService_ListCredentials_FullMethodName:  access.Admins,
	pb.AccessService_RevokeCredential_FullMethodName: access.Admins,

	pb.AlertService_ListAlerts_FullMethodName: access.Customers,

	pb.CarrierService_ReconcileUsage_FullMethodName: access.Readers,

	pb.CentralService_GetTimeZone_FullMethodName:   access.Customers,
	pb.CentralService_ListGateways_FullMethodName:  access.Readers,
	pb.CentralService_ListOverlaps_FullMethodName:  access.Readers,
	pb.CentralService_RetireGateway_FullMethodName: access.Admins,
	pb.CentralService_ImportEntries_FullMethodName: access.Admins,
	pb.CentralService_Backup_FullMethodName:        access.Admins,

	pb.CreditService_ListCredits_FullMethodName:   access.Readers,
	pb.CreditService_RevokeCredits_FullMethodName: access.Admins,

	pb.CustomerService_ListCustomers_FullMethodName:   access.Readers,
	pb.CustomerService_AddCustomer_FullMethodName:     access.Admins,
	pb.CustomerService_SetCustomer_FullMethodName:     access.Admins,
	pb.CustomerService_AssignDevices_FullMethodName:   access.Admins,
	pb.CustomerService_UnassignDevices_FullMethodName: access.Admins,
	pb.CustomerService_AddCharge_FullMethodName:       access.Admins,

	pb.GatewayService_ExplainEntry_FullMethodName:    access.Customers,
	pb.GatewayService_GetUsage_FullMethodName:        access.Readers,
	pb.GatewayService_ListRejects_FullMethodName:     access.Readers,
	pb.GatewayService_ListCheckpoints_FullMethodName: access.Readers,
	pb.GatewayService_CheckStore_FullMethodName:      access.Readers,
	pb.GatewayService_ReplayRejects_FullMethodName:   access.Admins,
	pb.GatewayService_Credit_FullMethodName:          access.Admins,
	pb.GatewayService_CreateSavepoint_FullMethodName: access.Admins,
	pb.GatewayService_ExportUnsent_FullMethodName:    access.Admins,

	pb.InvoiceService_ListInvoices_FullMethodName:        access.Customers,
	pb.InvoiceService_GetCatalog_FullMethodName:          access.Readers,
	pb.InvoiceService_ListCatalogVersions_FullMethodName: access.Readers,
	pb.InvoiceService_ApplyCatalog_FullMethodName:        access.Admins,
	pb.InvoiceService_ReissueInvoices_FullMethodName:     access.Admins,

	pb.LedgerService_ListEntries_FullMethodName:  access.Customers,
	pb.LedgerService_GetTotals_FullMethodName:    access.Customers,
	pb.LedgerService_GetStatus_FullMethodName:    access.Readers,
	pb.LedgerService_WatchEntries_FullMethodName: access.Readers,
	pb.LedgerService_GetStatement_FullMethodName: access.Readers,
	pb.LedgerService_ClosePeriod_FullMethodName:  access.Admins,
}
