package access

import (
	"context"
	"fmt"
	"slices"

	"github.com/meterd/meterd/internal/books"
	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/serve/api"
	pb "github.com/meterd/meterd/proto/meterd/v1"
)

// Service is the access service of a gateway or central.
type Service struct {
	pb.UnimplementedAccessServiceServer
	Tokens *Tokens
	// Members is the kind that connects to this server: devices or gateways. Both servers have credentials for devices.
	Members Kind
	// CheckMember says why a name can have no credential here.
	CheckMember func(name string) error
	// Certified says that members may come with a certificate alone, so any name can be revoked.
	Certified bool
	// Invite, at central, says what join files hold besides the id and the secret.
	Invite func() (config.Invitation, error)
	// CheckCustomer, at central, says why an id is no customer's.
	CheckCustomer func(id string) error
	// Changed is called with the names whose credentials changed.
	Changed func(ctx context.Context, kind Kind, names []string)
}

var kinds = map[pb.CredentialKind]Kind{
	pb.CredentialKind_CREDENTIAL_KIND_TOKEN: Token, pb.CredentialKind_CREDENTIAL_KIND_DEVICE: Device, pb.CredentialKind_CREDENTIAL_KIND_GATEWAY: Gateway,
}

var errLockout = fmt.Errorf("%w: that would leave no admin token; first issue one with --admin", books.ErrRefused)

func (s *Service) check(given pb.CredentialKind, names ...string) (Kind, error) {
	kind, checkName := kinds[given], config.CheckName
	switch kind {
	case s.Members:
		checkName = s.CheckMember
	case Device:
		checkName = CheckDeviceID
	case Token:
	default:
		return "", fmt.Errorf("%w: this server has credentials for API tokens and for %ss", books.ErrInvalid, s.Members)
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return "", fmt.Errorf("%w: %q: %w", books.ErrInvalid, name, err)
		}
	}
	return kind, nil
}

// IssueCredentials implements the service.
func (s *Service) IssueCredentials(ctx context.Context, req *pb.IssueCredentialsRequest) (*pb.IssueCredentialsResponse, error) {
	registry, names := s.Tokens.registry, slices.Compact(slices.Sorted(slices.Values(req.GetNames())))
	registry.editing.Lock()
	defer registry.editing.Unlock()
	kind, err := s.check(req.GetKind(), names...)
	if err != nil {
		return nil, err
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%w: name at least one %s", books.ErrInvalid, kind)
	}
	if err := s.checkCustomer(kind, names, req); err != nil {
		return nil, err
	}
	if kind == Token && !req.GetAdmin() && !s.Tokens.hasAdminBesides(names...) {
		return nil, errLockout
	}
	// A fault here must come before the earlier secret is replaced.
	invitation, err := s.invitation(kind, req.GetJoin())
	if err != nil {
		return nil, err
	}
	secrets, err := registry.issue(Credential{Kind: kind, Admin: req.GetAdmin() && kind == Token, Customer: req.GetCustomerId()}, names)
	if err != nil {
		return nil, err
	}
	resp := &pb.IssueCredentialsResponse{Warnings: invitation.Warnings}
	for i, name := range names {
		issued := &pb.IssuedSecret{Name: name, Secret: secrets[i]}
		if req.GetJoin() {
			invitation.GatewayID, invitation.Secret = name, secrets[i]
			issued.JoinFile = invitation.File()
		}
		resp.Secrets = append(resp.Secrets, issued)
	}
	s.Changed(ctx, kind, names)
	return resp, nil
}

func (s *Service) checkCustomer(kind Kind, names []string, req *pb.IssueCredentialsRequest) error {
	switch id := req.GetCustomerId(); {
	case req.CustomerId == nil:
	case kind != Token || req.GetAdmin():
		return fmt.Errorf("%w: only a token that is not an admin's can be a customer's", books.ErrInvalid)
	case id == "":
		return fmt.Errorf("%w: the customer's id is empty", books.ErrInvalid)
	case s.CheckCustomer == nil:
		return fmt.Errorf("%w: a gateway knows no customers; issue the token at central", books.ErrInvalid)
	default:
		if err := s.CheckCustomer(id); err != nil {
			return err
		}
	}
	// The new secret would go to the holder of the old one, who must not gain by a forgotten flag.
	for _, name := range names {
		if old, _ := s.Tokens.registry.find(kind, name); !old.Revoked() && old.Customer != "" && old.Customer != req.GetCustomerId() {
			return fmt.Errorf("%w: the token %s is for the customer %q; renew it with that as --customer, or revoke it first", books.ErrRefused, name, old.Customer)
		}
	}
	return nil
}

func (s *Service) invitation(kind Kind, wanted bool) (config.Invitation, error) {
	if !wanted {
		return config.Invitation{}, nil
	}
	if kind != Gateway {
		return config.Invitation{}, fmt.Errorf("%w: only a gateway has a join file", books.ErrInvalid)
	}
	invitation, err := s.Invite()
	if err != nil {
		return invitation, fmt.Errorf("%w: %w", books.ErrRefused, err)
	}
	return invitation, nil
}

// ListCredentials implements the service.
func (s *Service) ListCredentials(_ context.Context, req *pb.ListCredentialsRequest) (*pb.ListCredentialsResponse, error) {
	kind, err := s.check(req.GetKind())
	return &pb.ListCredentialsResponse{Credentials: api.Map(s.Tokens.registry.List(kind), func(c *Credential) *pb.Credential {
		return &pb.Credential{Name: c.Name, Admin: c.Admin, Issued: api.Timestamp(c.Issued), Revoked: c.Revoked(), CustomerId: c.Customer}
	})}, err
}

// RevokeCredential implements the service.
func (s *Service) RevokeCredential(ctx context.Context, req *pb.RevokeCredentialRequest) (*pb.RevokeCredentialResponse, error) {
	registry, name := s.Tokens.registry, req.GetName()
	registry.editing.Lock()
	defer registry.editing.Unlock()
	kind, err := s.check(req.GetKind(), name)
	if err != nil {
		return nil, err
	}
	c, known := registry.find(kind, name)
	if !known && (kind != s.Members || !s.Certified) {
		return nil, fmt.Errorf("%w: there is no %s credential named %q", books.ErrNotFound, kind, name)
	}
	if kind == Token && !s.Tokens.hasAdminBesides(name) {
		return nil, errLockout
	}
	c.Kind, c.Name, c.Hash = kind, name, nil
	if err := registry.put(c); err != nil {
		return nil, err
	}
	s.Changed(ctx, kind, []string{name})
	return &pb.RevokeCredentialResponse{}, nil
}
