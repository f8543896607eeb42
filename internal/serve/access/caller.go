package access

import (
	"context"
	"errors"
)

// Scope says who may make a call or open a page. Each is narrower than the one before. The zero value is open to no one.
type Scope int

// The scopes.
const (
	// Anyone needs no token.
	Anyone Scope = iota + 1
	// Customers takes any token. A customer's gets only that customer's part of the answer.
	Customers
	// Readers takes a read-only token, or an admin's.
	Readers
	Admins
)

// ErrNotAllowed is the kind of every error that refuses a known caller.
var ErrNotAllowed = errors.New("not allowed")

// Refusal is an [ErrNotAllowed] that says why.
type Refusal string

func (r Refusal) Error() string { return string(r) }

func (Refusal) Unwrap() error { return ErrNotAllowed }

// ErrNotOwn refuses a customer's token.
const ErrNotOwn Refusal = "a customer's token reads only that customer's invoices, devices, usage and alerts"

// Caller is whom a token stands for. The zero value may do only what anyone may.
type Caller struct {
	// Name is the token's. It is empty for the settings' own token, and on a server without tokens.
	Name string
	// Customer is set only for a customer's token.
	Customer string
	// Scope is the narrowest that lets the caller in.
	Scope Scope
}

// May returns why the caller is outside a scope.
func (c Caller) May(scope Scope) error {
	switch {
	case scope < Anyone:
		return Refusal("this does not state who may use it, so no one may; that is a fault in meterd")
	case scope <= max(c.Scope, Anyone):
		return nil
	case c.Scope == Customers:
		return ErrNotOwn
	case c.Scope == Readers:
		return Refusal("this needs an admin token, and the one given is read-only")
	}
	return ErrNoToken
}

// SeesAll reports that the caller is the operator's own staff.
func (c Caller) SeesAll() bool { return c.Scope >= Readers }

// Sees reports whether the caller may read what is a customer's. The empty id is that of the devices that no one owns.
func (c Caller) Sees(customer string) bool {
	return c.SeesAll() || customer != "" && customer == c.Customer
}

type callerKey struct{}

// WithCaller returns a context for work that is done for a caller.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, c)
}

// CallerOf returns whom a call or a page is for.
func CallerOf(ctx context.Context) Caller {
	c, _ := ctx.Value(callerKey{}).(Caller)
	return c
}
