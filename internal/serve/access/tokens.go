package access

import (
	"errors"
	"slices"
)

// Why a call is refused.
var (
	ErrNoToken    = errors.New("this server needs a token; name its file with --token-file")
	ErrWrongToken = errors.New("the token is wrong, or revoked")
	ErrNotAdmin   = errors.New("this needs an admin token, and the one given is read-only")
)

// Tokens guards the gRPC and HTTP APIs.
type Tokens struct {
	registry *Registry
	// fixed is the admin token from the settings, if there is one.
	fixed []Credential
}

// NewTokens accepts the registry's tokens, and adminToken unless it is empty.
func NewTokens(registry *Registry, adminToken string) *Tokens {
	t := &Tokens{registry: registry}
	if adminToken != "" {
		t.fixed = []Credential{{Kind: Token, Hash: hash(adminToken), Admin: true}}
	}
	return t
}

// Required reports whether callers need a token.
func (t *Tokens) Required() bool { return t.fixed != nil || t.registry.Any(Token) }

// Allow returns why a caller with this token may not go on.
func (t *Tokens) Allow(token string, needsAdmin bool) error {
	if !t.Required() {
		return nil
	}
	known := append(t.registry.List(Token), t.fixed...)
	switch i := slices.IndexFunc(known, func(c Credential) bool { return c.matches(token) }); {
	case token == "":
		return ErrNoToken
	case i < 0:
		return ErrWrongToken
	case needsAdmin && !known[i].Admin:
		return ErrNotAdmin
	}
	return nil
}

// Name returns the name that a token was issued under, if it has one.
func (t *Tokens) Name(token string) string {
	for _, c := range t.registry.List(Token) {
		if c.matches(token) {
			return c.Name
		}
	}
	return ""
}

// hasAdminBesides reports whether someone could still administer the server without the named tokens.
func (t *Tokens) hasAdminBesides(names ...string) bool {
	return t.fixed != nil || slices.ContainsFunc(t.registry.List(Token), func(c Credential) bool {
		return c.Admin && !c.Revoked() && !slices.Contains(names, c.Name)
	})
}
