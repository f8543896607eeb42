package testenv

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Certificate is a key pair in PEM files.
type Certificate struct {
	Cert, Key string

	t      testing.TB
	parsed *x509.Certificate
	signer *ecdsa.PrivateKey
}

// NewCA makes a certificate authority.
func NewCA(t testing.TB) *Certificate {
	template := &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	return sign(t, nil, template, "CA "+rand.Text(), 365*24*time.Hour)
}

// Issue makes a certificate for a client, or for a server on loopback. A negative life makes an expired one.
func (c *Certificate) Issue(name string, life time.Duration) *Certificate {
	return sign(c.t, c, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, name, life)
}

// Flags name the pair in a section of the settings.
func (c *Certificate) Flags(section string) []string {
	return []string{"--" + section + "-cert", c.Cert, "--" + section + "-key", c.Key}
}

func sign(t testing.TB, ca *Certificate, template *x509.Certificate, name string, life time.Duration) *Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template.Subject, template.NotBefore, template.NotAfter = pkix.Name{CommonName: name}, time.Now().Add(-48*time.Hour), time.Now().Add(life)
	if ca == nil {
		ca = &Certificate{parsed: template, signer: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.parsed, key.Public(), ca.signer)
	require.NoError(t, err)
	parsed, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	write := func(kind string, data []byte) string {
		return WriteFile(t, "file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})))
	}
	return &Certificate{write("CERTIFICATE", der), write("PRIVATE KEY", keyDER), t, parsed, key}
}
