package broker

import (
	"bytes"
	"crypto/tls"
	"errors"
	"strings"
	"unicode"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/meterd/meterd/internal/mqttconn"
	"github.com/meterd/meterd/internal/serve/natsd"
)

// CheckDevice says why a device cannot be confined to its own topic.
func (b *Broker) CheckDevice(id string) error {
	_, err := b.scope(id)
	return err
}

// scope lets a device publish on its own topic, and nothing else.
func (b *Broker) scope(id string) (*server.Permissions, error) {
	if b.config.IDLevel == 0 {
		return nil, errors.New("mqtt.topic is not known to carry the device's id; name its level with mqtt.id_level")
	}
	if id == "" || len(id) > 1024 || strings.ContainsAny(id, "/+#*>") || strings.ContainsFunc(id, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return nil, errors.New("an id on the embedded broker must be free of spaces and of / + # * >")
	}
	levels := strings.Split(b.config.Topic, "/")
	levels[b.config.IDLevel-1] = id
	// This is how nats-server turns a topic into a subject.
	asToken := strings.NewReplacer(".", "//", "+", "*", "#", ">")
	for i, level := range levels {
		levels[i] = asToken.Replace(level)
		if level == "" {
			levels[i] = "/"
		}
	}
	subject := strings.Join(levels, ".")
	return &server.Permissions{
		Publish:   &server.SubjectPermission{Allow: []string{subject, strings.TrimSuffix(subject, ".>")}},
		Subscribe: &server.SubjectPermission{Deny: []string{">"}},
	}, nil
}

// OwnLogin is how the gateway connects to its broker.
func (b *Broker) OwnLogin() mqttconn.Login {
	login := mqttconn.Login{Username: natsd.Owner, Password: b.Password}
	if b.TLS != nil {
		// The certificate names the address that devices know, and the clock may be wrong. It must simply be ours.
		login.TLS = &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, b.TLS.Certificates[0].Certificate[0]) {
				return errors.New("another server holds the embedded broker's port")
			}
			return nil
		}}
	}
	return login
}
