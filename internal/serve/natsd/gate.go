package natsd

import (
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/time/rate"

	"github.com/meterd/meterd/internal/serve/access"
)

// Owner is the user name of the process itself on its embedded server. No device or gateway can have it.
const Owner = "meterd/self"

// Gate is an embedded server's authentication.
type Gate struct {
	// Password is the owner's, for this run.
	Password string
	// TLS is the listener's, or nil.
	TLS *tls.Config
	// Closed shuts out those without credentials even before the first is issued.
	Closed bool

	registry *access.Registry
	kind     access.Kind
	scope    func(name string) (*server.Permissions, error)
	logger   *slog.Logger
	refusals rate.Sometimes
}

// NewGate admits the registry's members of a kind, each to what scope gives it.
func NewGate(registry *access.Registry, kind access.Kind, listener *tls.Config, scope func(name string) (*server.Permissions, error), logger *slog.Logger) *Gate {
	if listener != nil && listener.ClientCAs != nil {
		listener.ClientAuth = tls.VerifyClientCertIfGiven // The owner has none. Check demands it of the rest.
	}
	return &Gate{
		Password: rand.Text(), TLS: listener, registry: registry, kind: kind, scope: scope, logger: logger,
		refusals: rate.Sometimes{First: 10, Interval: time.Minute},
	}
}

// Certifies reports whether members must show a certificate.
func (g *Gate) Certifies() bool { return g.TLS != nil && g.TLS.ClientCAs != nil }

// Authenticates reports whether members must show anything.
func (g *Gate) Authenticates() bool { return g.Closed || g.Certifies() || g.registry.Any(g.kind) }

// isOwner reports whether a connection is the process's own.
func (g *Gate) isOwner(c server.ClientAuthentication) bool {
	options := c.GetOpts()
	return options.Username == Owner && subtle.ConstantTimeCompare([]byte(options.Password), []byte(g.Password)) == 1
}

// Check is nats-server's hook. It runs on the connection's own goroutine.
func (g *Gate) Check(c server.ClientAuthentication) bool {
	if g.isOwner(c) {
		return true
	}
	options := c.GetOpts()
	login := access.Login{Name: options.Username, Secret: options.Password, MustCertify: g.Certifies(), MustIdentify: g.Closed}
	if state := c.GetTLSConnectionState(); state != nil && len(state.VerifiedChains) > 0 {
		login.Certified = state.VerifiedChains[0][0].Subject.CommonName
	}
	name, err := g.registry.Admit(g.kind, login)
	user := &server.User{Username: name}
	if err == nil && name != "" {
		user.Permissions, err = g.scope(name)
	}
	if err != nil {
		g.logRefusal(c, err)
		return false
	}
	options.Username, options.Token = name, "" // Evict goes by it.
	c.RegisterUser(user)
	return true
}

// logRefusal says why a connection is refused, without letting it flood the log.
func (g *Gate) logRefusal(c server.ClientAuthentication, cause error) {
	g.refusals.Do(func() { g.logger.Warn("refused a "+string(g.kind), "from", c.RemoteAddress(), "cause", cause) })
}

// Evict ends the connections of the named members, and those that came in without a name.
func Evict(s *server.Server, sortedNames []string) {
	connections, _ := s.Connz(&server.ConnzOptions{Username: true, Limit: math.MaxInt32}) // It fails only on bad options.
	for _, c := range connections.Conns {
		if _, named := slices.BinarySearch(sortedNames, c.AuthorizedUser); named || c.AuthorizedUser == "" {
			_ = s.DisconnectClientByID(c.Cid) // It may have left already.
		}
	}
}
