package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
)

// Invitation is the part of a [Join] that is the same for every gateway, with what its issuer should know.
type Invitation struct {
	Join
	Warnings []string
}

// Invitation says how gateways reach central's embedded NATS server, which listens at addr with these TLS settings.
func (c *Config) Invitation(addr string, listener *tls.Config) (Invitation, error) {
	listenHost, listenPort, _ := net.SplitHostPort(addr)
	if ip, _ := netip.ParseAddr(listenHost); c.NATS.PublicURL == "" && (listenHost == "" || ip.IsUnspecified()) {
		return Invitation{}, errors.New("central listens on every address, so it cannot know the one that gateways reach it at; " +
			"set nats.public_url there, such as central.example.com:" + listenPort)
	}
	public, err := parsePublicURL(cmp.Or(c.NATS.PublicURL, addr))
	if err != nil {
		return Invitation{}, fmt.Errorf("nats.public_url: %w", err)
	}
	host := public.Hostname()
	public.Host = net.JoinHostPort(host, cmp.Or(public.Port(), listenPort))
	invitation := Invitation{Join: Join{Central: c.Central}}
	if listener != nil {
		public.Scheme = "tls"
		var served *tls.Certificate
		if served, err = listener.GetCertificate(nil); err == nil {
			err = invitation.vouchFor(served, host, c.NATS.PublicCA, c.NATS.CA)
		}
	} else if c.NATS.PublicCA != "" {
		// Something in front of central ends TLS.
		public.Scheme = "tls"
		invitation.CA, err = readCertificates(c.NATS.PublicCA)
	}
	invitation.URL = public.String()
	if isLoopback(host) {
		invitation.warn("the address in it is " + public.Host + ", which works only on central's own machine; for others, set nats.listen and nats.public_url")
	} else if public.Scheme != "tls" {
		invitation.warn("central has no nats.cert, so the secret and the bills will cross the network in the clear")
	}
	if c.NATS.CA != "" {
		invitation.warn("central has nats.ca, so the gateway also needs a nats.cert and nats.key with its id as the common name")
	}
	return invitation, err
}

func (i *Invitation) warn(text string) { i.Warnings = append(i.Warnings, text) }

// parsePublicURL takes a host, with or without a scheme and a port.
func parsePublicURL(text string) (*url.URL, error) {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		text = "[" + text + "]"
	}
	if !strings.Contains(text, "://") {
		text = "nats://" + text
	}
	errForm := errors.New("it must be one host that gateways can reach, with its port if that differs, such as central.example.com:4222")
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil {
		return nil, errForm
	}
	ip, _ := netip.ParseAddr(parsed.Hostname())
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "1"), 10, 16)
	bare := url.URL{Scheme: parsed.Scheme, Host: parsed.Host}
	if *parsed != bare || parsed.Scheme != "nats" && parsed.Scheme != "tls" || parsed.Hostname() == "" ||
		ip.IsUnspecified() || strings.Contains(parsed.Host, ",") || err != nil || port == 0 {
		return nil, errForm
	}
	return parsed, nil
}

func checkPublicURL(text string) error {
	_, err := parsePublicURL(text)
	return err
}

// vouchFor finds the CA by which a gateway can trust central's certificate.
func (i *Invitation) vouchFor(own *tls.Certificate, host, publicCA, clientCA string) (err error) {
	if err := own.Leaf.VerifyHostname(host); err != nil {
		return fmt.Errorf("gateways would refuse nats.cert, which is not for %s; set nats.public_url to a name in it: %w", host, err)
	}
	chain, last := x509.NewCertPool(), own.Leaf
	for _, der := range own.Certificate[1:] {
		if last, err = x509.ParseCertificate(der); err != nil {
			return fmt.Errorf("nats.cert: %w", err)
		}
		chain.AddCert(last)
	}
	// try makes the certificates the CA, and says why they will not do. With none, it tries the system's.
	try := func(certificates string) error {
		options := x509.VerifyOptions{Intermediates: chain}
		if i.CA = certificates; certificates != "" {
			options.Roots = x509.NewCertPool()
			options.Roots.AppendCertsFromPEM([]byte(certificates))
		}
		_, err := own.Leaf.Verify(options)
		return err
	}
	if publicCA != "" {
		certificates, err := readCertificates(publicCA)
		if err == nil {
			err = try(certificates)
		}
		if err != nil {
			return fmt.Errorf("nats.public_ca does not vouch for nats.cert: %w", err)
		}
		return nil
	}
	if certificates, err := readCertificates(clientCA); err == nil && try(certificates) == nil || try("") == nil {
		return nil
	}
	if err := try(encodeCertificate(last.Raw)); err != nil {
		return fmt.Errorf("gateways would refuse nats.cert: %w", err)
	}
	if last == own.Leaf {
		i.warn("it trusts this very nats.cert, so a new certificate will need new join files; nats.public_ca avoids that")
	}
	return nil
}

// readCertificates leaves out all else in a PEM file, such as a private key.
func readCertificates(path string) (certificates string, _ error) {
	rest, err := os.ReadFile(secretPath(path))
	if err != nil {
		return "", err
	}
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			certificates += encodeCertificate(block.Bytes)
		}
	}
	if certificates == "" {
		return "", fmt.Errorf("%s holds no certificate in PEM", path)
	}
	return certificates, nil
}

func encodeCertificate(der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}
