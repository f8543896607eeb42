package broker

import (
	"bytes"
	"crypto/tls"
	"errors"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meterd/meterd/internal/config"
	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/access"
	"github.com/meterd/meterd/internal/serve/natsd"
)

// CheckDevice says why a device cannot be confined to its own topic.
func (b *Broker) CheckDevice(id string) error {
	_, err := b.scope(id)
	return err
}

// scope lets a device publish on its own topic of each source, and nothing else.
func (b *Broker) scope(id string) (*server.Permissions, error) {
	routes := b.routing.Load().routes
	if err := config.CheckConfinable(routes); err != nil {
		return nil, err
	}
	if err := access.CheckDeviceID(id); err != nil {
		return nil, err
	}
	var allowed []string
	for _, route := range routes {
		subject := ownSubject(route, id)
		allowed = append(allowed, subject, strings.TrimSuffix(subject, ".>"))
	}
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: allowed},
		Subscribe: &server.SubjectPermission{Deny: []string{">"}},
	}, nil
}

// ownSubject turns a device's part of a source's topic into a subject, as nats-server does.
func ownSubject(route config.Route, id string) string {
	levels := strings.Split(route.Topic, "/")
	levels[route.IDLevel-1] = id
	for i, level := range levels {
		levels[i] = asToken.Replace(level)
		if level == "" {
			levels[i] = "/"
		}
	}
	return strings.Join(levels, ".")
}

var asToken = strings.NewReplacer(".", "//", "+", "*", "#", ">")

// OwnLogin is how the gateway connects to its broker.
func (b *Broker) OwnLogin() mqttconn.Login {
	login := mqttconn.Login{Username: natsd.Owner, Password: b.Password, LacksMQTT5: true}
	if b.TLS != nil {
		// The certificate names the address that devices know, and the clock may be wrong. It must simply be ours.
		login.TLS = &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			served, err := b.TLS.GetCertificate(nil)
			if err == nil && !bytes.Equal(state.PeerCertificates[0].Raw, served.Certificate[0]) {
				return errors.New("another server holds the embedded broker's port")
			}
			return err
		}}
	}
	return login
}
