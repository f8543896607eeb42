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
	// Members is the other kind that this server has: devices or gateways.
	Members Kind
	// CheckMember says why a name can have no credential here.
	CheckMember func(name string) error
	// Certified says that members may come with a certificate alone, so any name can be revoked.
	Certified bool
	// Changed is called with the names whose credentials changed.
	Changed func(ctx context.Context, kind Kind, names []string)
}

var kinds = map[pb.CredentialKind]Kind{
	pb.CredentialKind_CREDENTIAL_KIND_TOKEN: Token, pb.CredentialKind_CREDENTIAL_KIND_DEVICE: Device, pb.CredentialKind_CREDENTIAL_KIND_GATEWAY: Gateway,
}

var errLockout = fmt.Errorf("%w: that would leave no admin token; first issue one with --admin", books.ErrRefused)

func (s *Service) check(given pb.CredentialKind, names ...string) (Kind, error) {
	kind, checkName := kinds[given], config.CheckName
	if kind == s.Members {
		checkName = s.CheckMember
	} else if kind != Token {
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
	if kind == Token && !req.GetAdmin() && !s.Tokens.hasAdminBesides(names...) {
		return nil, errLockout
	}
	secrets, err := registry.issue(kind, names, req.GetAdmin() && kind == Token)
	if err != nil {
		return nil, err
	}
	resp := &pb.IssueCredentialsResponse{}
	for i, name := range names {
		resp.Secrets = append(resp.Secrets, &pb.IssuedSecret{Name: name, Secret: secrets[i]})
	}
	s.Changed(ctx, kind, names)
	return resp, nil
}

// ListCredentials implements the service.
func (s *Service) ListCredentials(_ context.Context, req *pb.ListCredentialsRequest) (*pb.ListCredentialsResponse, error) {
	kind, err := s.check(req.GetKind())
	return &pb.ListCredentialsResponse{Credentials: api.Map(s.Tokens.registry.List(kind), func(c *Credential) *pb.Credential {
		return &pb.Credential{Name: c.Name, Admin: c.Admin, Issued: api.Timestamp(c.Issued), Revoked: c.Revoked()}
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
	if !known && (kind == Token || !s.Certified) {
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
