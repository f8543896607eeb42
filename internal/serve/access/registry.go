// Package access holds the credentials that a server has issued, and decides who may do what.
package access

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/meterd/meterd/internal/storage/kv"
)

// Kind is what a credential opens.
type Kind string

// The kinds.
const (
	Token   Kind = "token"
	Device  Kind = "device"
	Gateway Kind = "gateway"
)

const keyPrefix = "access/"

// Credential is one name's secret. A revoked one stays, so that revoking the last does not open the door.
type Credential struct {
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// Hash needs no salt or stretching, since a secret is 130 random bits. It is empty once revoked.
	Hash   []byte    `json:"hash,omitempty"`
	Admin  bool      `json:"admin,omitempty"`
	Issued time.Time `json:"issued,omitzero"`
	// Customer confines a token to what is that customer's. Only central has such tokens.
	Customer string `json:"customer,omitempty"`
}

// Revoked reports whether the name is shut out.
func (c Credential) Revoked() bool { return len(c.Hash) == 0 }

func (c Credential) matches(secret string) bool {
	return subtle.ConstantTimeCompare(c.Hash, hash(secret)) == 1
}

func hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

// Registry is a server's credentials, kept in its store.
type Registry struct {
	table kv.Table[Credential]
	// editing keeps a check and its change together, without holding up readers during the sync.
	editing sync.Mutex

	mu     sync.RWMutex
	byKind map[Kind]map[string]Credential
	// tokens holds those that are not revoked, by their hash.
	tokens  map[string]Credential
	version int
	// centrals are the devices' credentials that a gateway has from central.
	centrals map[string]Credential
}

// Open reads the credentials in a store.
func Open(db *kv.DB) (*Registry, error) { return OpenTable(kv.NewTable[Credential](db, keyPrefix)) }

// OpenTable reads the credentials in a table.
func OpenTable(table kv.Table[Credential]) (*Registry, error) {
	stored, err := table.All()
	if err != nil {
		return nil, fmt.Errorf("read credentials: %w", err)
	}
	r := &Registry{table: table, tokens: map[string]Credential{}, byKind: map[Kind]map[string]Credential{Token: {}, Device: {}, Gateway: {}}}
	for _, c := range stored {
		r.index(c)
		r.version = 1
	}
	return r, nil
}

func (r *Registry) put(credentials ...Credential) error {
	name := func(c Credential) string { return string(c.Kind) + "/" + c.Name }
	if err := r.table.Put(name, credentials...); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range credentials {
		r.index(c)
	}
	r.version++
	return nil
}

// index puts a credential in the place of its name's earlier one.
func (r *Registry) index(c Credential) {
	if c.Kind == Token {
		delete(r.tokens, string(r.byKind[Token][c.Name].Hash))
		if !c.Revoked() {
			r.tokens[string(c.Hash)] = c
		}
	}
	r.byKind[c.Kind][c.Name] = c
}

// findToken looks up the secret's hash, so the time that it takes tells nothing of any secret.
func (r *Registry) findToken(secret string) (Credential, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	c, ok := r.tokens[string(hash(secret))]
	return c, ok
}

// currentVersion grows with each change, and is 0 while there are no credentials.
func (r *Registry) currentVersion() int {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.version
}

// List returns the credentials of a kind, by name.
func (r *Registry) List(kind Kind) []Credential {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.byKind[kind]), func(a, b Credential) int { return strings.Compare(a.Name, b.Name) })
}

// Any reports whether a credential of this kind was ever issued. From then on, one is required.
func (r *Registry) Any(kind Kind) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return len(r.byKind[kind]) > 0
}

func (r *Registry) find(kind Kind, name string) (Credential, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	c, ok := r.byKind[kind][name]
	return c, ok
}

// issue gives each name a credential like the model.
func (r *Registry) issue(model Credential, names []string) (secrets []string, _ error) {
	credentials := make([]Credential, len(names))
	for i, name := range names {
		secrets = append(secrets, rand.Text())
		model.Name, model.Hash, model.Issued = name, hash(secrets[i]), time.Now().UTC().Truncate(time.Second)
		credentials[i] = model
	}
	return secrets, r.put(credentials...)
}

// Why a connection is refused.
var (
	ErrNoCredentials = errors.New("it gave no credentials")
	ErrWrongSecret   = errors.New("its name or password is wrong, or revoked")
)

// Login is what a device or gateway presents.
type Login struct {
	Name, Secret string
	// Certified is the name in its verified certificate. MustCertify says that the listener demands one.
	Certified   string
	MustCertify bool
	// MustIdentify says that the listener is closed even before the first credential.
	MustIdentify bool
}

// Admit returns who is connecting. That is nobody in particular until credentials are configured.
func (r *Registry) Admit(kind Kind, login Login) (name string, _ error) {
	if login.MustCertify {
		if c, known := r.findForLogin(kind, login.Certified); known && c.Revoked() {
			return "", ErrWrongSecret
		} else if login.Certified == "" {
			return "", fmt.Errorf("%w: it needs a certificate with its id as the common name", ErrNoCredentials)
		}
		return login.Certified, nil
	}
	switch c, _ := r.findForLogin(kind, login.Name); {
	case !r.Any(kind) && !login.MustIdentify:
		return "", nil
	case login.Name == "":
		return "", ErrNoCredentials
	case !c.matches(login.Secret):
		return "", ErrWrongSecret
	}
	return login.Name, nil
}
