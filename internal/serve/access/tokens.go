package access

import (
	"errors"
	"slices"
)

// Why a call is refused.
var (
	ErrNoToken    = errors.New("this server needs a token; name its file with --token-file")
	ErrWrongToken = errors.New("the token is wrong, or revoked")
)

// Tokens guards the gRPC and HTTP APIs.
type Tokens struct {
	registry *Registry
	// fixed is the admin token from the settings, if there is one.
	fixed *Credential
}

// NewTokens accepts the registry's tokens, and adminToken unless it is empty.
func NewTokens(registry *Registry, adminToken string) *Tokens {
	t := &Tokens{registry: registry}
	if adminToken != "" {
		t.fixed = &Credential{Kind: Token, Hash: hash(adminToken), Admin: true}
	}
	return t
}

// Required reports whether callers need a token.
func (t *Tokens) Required() bool { return t.fixed != nil || t.registry.Any(Token) }

// Identify returns whom a token stands for. On a server without tokens, every caller is an admin.
func (t *Tokens) Identify(token string) (Caller, error) {
	if !t.Required() || t.fixed != nil && t.fixed.matches(token) {
		return Caller{Scope: Admins}, nil
	}
	switch c, known := t.registry.findToken(token); {
	case token == "":
		return Caller{}, ErrNoToken
	case !known:
		return Caller{}, ErrWrongToken
	case c.Customer != "":
		return Caller{Name: c.Name, Customer: c.Customer, Scope: Customers}, nil
	case c.Admin:
		return Caller{Name: c.Name, Scope: Admins}, nil
	default:
		return Caller{Name: c.Name, Scope: Readers}, nil
	}
}

// Admit is [Tokens.Identify], for a caller who must be within a scope.
func (t *Tokens) Admit(token string, scope Scope) (Caller, error) {
	caller, err := t.Identify(token)
	if err != nil && scope != Anyone {
		return caller, err
	}
	return caller, caller.May(scope)
}

// hasAdminBesides reports whether someone could still administer the server without the named tokens.
func (t *Tokens) hasAdminBesides(names ...string) bool {
	return t.fixed != nil || slices.ContainsFunc(t.registry.List(Token), func(c Credential) bool {
		return c.Admin && !c.Revoked() && !slices.Contains(names, c.Name)
	})
}
