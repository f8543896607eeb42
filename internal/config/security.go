package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/meterd/meterd/internal/mqttconn"
)

// Security is one connection's certificates and credentials, as paths.
type Security struct {
	section string
	// pair is shared by all who use a server's section. Without one, each load has its own.
	pair *keyPair
	// Cert and Key are this end's. CA signs the other end's: for a listener, that turns mutual TLS on.
	Cert, Key, CA        string
	Username, SecretFile string
	// These came in a join file, and stand in for SecretFile and CA.
	joinedSecret, joinedCA string
}

// secretPath looks for a relative path among systemd's credentials.
func secretPath(path string) string {
	if dir := os.Getenv("CREDENTIALS_DIRECTORY"); dir != "" && !filepath.IsAbs(path) {
		return filepath.Join(dir, path)
	}
	return path
}

func (s Security) invalid(err error) error {
	return fmt.Errorf("%w: %s: %w", ErrInvalid, s.section, err)
}

// Secret reads the password or token, which is empty if no file is named.
func (s Security) Secret() (string, error) {
	if s.SecretFile == "" {
		return s.joinedSecret, nil
	}
	text, err := readText(secretPath(s.SecretFile))
	text = strings.TrimSpace(text)
	if err == nil && text == "" {
		err = fmt.Errorf("%s is empty", s.SecretFile)
	}
	if err != nil {
		return "", s.invalid(err)
	}
	return text, nil
}

// load returns nil if no file is named.
func (s Security) load() (*tls.Config, error) {
	if s.Cert == "" && s.Key == "" && s.CA == "" && s.joinedCA == "" {
		return nil, nil
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if (s.Cert == "") != (s.Key == "") {
		return nil, s.invalid(errors.New("cert and key go together"))
	}
	if s.Cert != "" {
		pair := cmp.Or(s.pair, newKeyPair(s.section))
		if err := pair.follow(secretPath(s.Cert), secretPath(s.Key)); err != nil {
			return nil, s.invalid(err)
		}
		settings.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair.current(), nil }
		// Go would withhold a certificate that the server does not trust, and the error would not say why.
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.current(), nil }
	}
	if s.CA != "" {
		pem, err := os.ReadFile(secretPath(s.CA))
		if err != nil {
			return nil, s.invalid(err)
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM(pem) {
			return nil, s.invalid(fmt.Errorf("%s holds no certificate in PEM", s.CA))
		}
	} else if s.joinedCA != "" {
		if settings.RootCAs = x509.NewCertPool(); !settings.RootCAs.AppendCertsFromPEM([]byte(s.joinedCA)) {
			return nil, s.invalid(errors.New("the join file is damaged: its ca is not in PEM"))
		}
	}
	return settings, nil
}

// ServerTLS returns a listener's settings, or nil for plain TCP.
func (s Security) ServerTLS() (*tls.Config, error) {
	settings, err := s.load()
	switch {
	case settings == nil:
		return nil, err
	case s.Cert == "":
		return nil, s.invalid(errors.New("a listener with ca needs cert and key too"))
	case s.CA != "":
		settings.ClientCAs, settings.ClientAuth = settings.RootCAs, tls.RequireAndVerifyClientCert
	}
	return settings, nil
}

// ClientTLS returns a caller's settings, or nil if it has none of its own.
func (s Security) ClientTLS() (*tls.Config, error) { return s.load() }

// Login returns what it takes to connect to a broker.
func (s Security) Login() (login mqttconn.Login, err error) {
	if login.TLS, err = s.ClientTLS(); err == nil {
		login.Password, err = s.Secret()
	}
	login.Username = s.Username
	return login, err
}

// NATSOptions returns what it takes to connect to nats.url. The user name is name unless one is set.
func (c *Config) NATSOptions(name string) (options []nats.Option, _ error) {
	login, err := c.NATS.Login()
	if login.TLS != nil {
		options = append(options, nats.Secure(login.TLS))
	}
	if login.Username != "" {
		name = login.Username
	}
	if login.Password != "" {
		options = append(options, nats.UserInfo(name, login.Password))
	}
	if c.NATS.CredsFile != "" {
		options = append(options, nats.UserCredentials(secretPath(c.NATS.CredsFile)))
	}
	return options, err
}

// CheckFiles reads every certificate and secret that the settings name.
func (c *Config) CheckFiles() ([]Certificate, error) {
	for _, s := range c.serverSections() {
		_, err := s.load()
		if err == nil {
			_, err = s.Secret()
		}
		if err != nil {
			return nil, err
		}
	}
	return c.Certificates(), c.Alerts.checkFiles()
}

func isLoopback(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// Exposes reports that others could reach a listener, which therefore needs credentials.
func (c *Config) Exposes(addr string) bool {
	host, _, _ := net.SplitHostPort(addr)
	return !c.AllowUnauthenticated && !isLoopback(host)
}

// CheckExposure refuses a listener that others could reach, and use without credentials.
func (c *Config) CheckExposure(setting, addr string, authenticated bool, remedy string) error {
	if authenticated || !c.Exposes(addr) {
		return nil
	}
	return fmt.Errorf("%w: %s = %s reaches beyond loopback, and anyone could use it; %s, or accept that with --allow-unauthenticated",
		ErrInvalid, setting, addr, remedy)
}
