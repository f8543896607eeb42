package config

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"
)

// Certificate describes one that this process presents.
type Certificate struct {
	Setting string
	Expires time.Time
	// Problem says why what its files hold by now is not used instead, or is empty.
	Problem string
}

// Certificates takes up any renewals, and describes the certificates that are in use.
func (c *Config) Certificates() (inUse []Certificate) {
	for _, p := range c.keyPairs() {
		if pair, problem := p.refresh(); pair != nil {
			inUse = append(inUse, Certificate{p.setting, pair.Leaf.NotAfter, problem})
		}
	}
	return inUse
}

// LogRenewals has each renewal of a certificate logged, and each that is refused.
func (c *Config) LogRenewals(logger *slog.Logger) {
	for _, p := range c.keyPairs() {
		p.mu.Lock()
		p.logger = logger
		p.mu.Unlock()
	}
}

// keyPairs returns none unless the settings began as [Default].
func (c *Config) keyPairs() (pairs []*keyPair) {
	for _, s := range c.serverSections() {
		if s.pair != nil {
			pairs = append(pairs, s.pair)
		}
	}
	return pairs
}

func (c *Config) serverSections() []*Security {
	return []*Security{&c.API, &c.MQTT.Security, &c.NATS.Security, &c.ClickHouse}
}

// keyPair is a certificate and key that follow their files. It reads them at each handshake, which costs far more.
type keyPair struct {
	setting string

	mu                sync.Mutex
	logger            *slog.Logger
	certPath, keyPath string
	// inUse was made from certPEM and keyPEM.
	inUse           *tls.Certificate
	certPEM, keyPEM []byte
	problem         string
}

func newKeyPair(section string) *keyPair {
	return &keyPair{setting: section + ".cert", logger: slog.New(slog.DiscardHandler)}
}

// follow reads the files, unless the pair follows them already.
func (p *keyPair) follow(certPath, keyPath string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.inUse != nil && certPath == p.certPath && keyPath == p.keyPath {
		return nil
	}
	p.certPath, p.keyPath, p.inUse = certPath, keyPath, nil
	return p.read()
}

func (p *keyPair) current() *tls.Certificate {
	pair, _ := p.refresh()
	return pair
}

// refresh returns the pair to present, which is nil before follow, and why it is not the one in the files.
func (p *keyPair) refresh() (_ *tls.Certificate, problem string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	was := p.inUse
	if was == nil || isStream(p.certPath) || isStream(p.keyPath) {
		return was, ""
	}
	if err := p.read(); err != nil {
		problem = fmt.Sprintf("%s is not renewed, and the certificate that expires at %s stays in use: %v", p.setting, was.Leaf.NotAfter.Format(time.RFC3339), err)
		problem = strings.ToValidUTF8(problem, "\uFFFD") // The API takes only UTF-8.
	}
	if p.inUse != was {
		p.logger.Info("certificate renewed", "setting", p.setting, "expires", p.inUse.Leaf.NotAfter)
	} else if problem != "" && problem != p.problem {
		p.logger.Error(problem)
	}
	p.problem = problem
	return p.inUse, problem
}

// isStream reports a file that can be read only once, such as a pipe.
func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// read changes nothing if it fails.
func (p *keyPair) read() error {
	certPEM, certErr := os.ReadFile(p.certPath)
	keyPEM, keyErr := os.ReadFile(p.keyPath)
	if err := cmp.Or(certErr, keyErr); err != nil || p.inUse != nil && bytes.Equal(certPEM, p.certPEM) && bytes.Equal(keyPEM, p.keyPEM) {
		return err
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil && p.inUse != nil {
		err = checkRenewal(p.inUse, &pair, certPEM)
	}
	if err == nil {
		p.inUse, p.certPEM, p.keyPEM = &pair, certPEM, keyPEM
	}
	return err
}

// checkRenewal refuses a pair that Go accepts, but that would cut off peers whom the old one serves.
func checkRenewal(old, next *tls.Certificate, certPEM []byte) error {
	if bytes.Count(certPEM, []byte("-----BEGIN CERTIFICATE-----")) != len(next.Certificate) {
		return errors.New("a certificate of the new chain is cut short")
	}
	now := time.Now()
	valid := func(c *tls.Certificate) bool { return !now.Before(c.Leaf.NotBefore) && !now.After(c.Leaf.NotAfter) }
	if valid(old) && !valid(next) {
		return fmt.Errorf("the new one is valid only from %s to %s", next.Leaf.NotBefore.Format(time.RFC3339), next.Leaf.NotAfter.Format(time.RFC3339))
	}
	return nil
}
