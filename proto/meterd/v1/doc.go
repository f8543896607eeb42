// Package meterdv1 is the gRPC API of gateways and central, generated from the .proto files beside it.
package meterdv1
