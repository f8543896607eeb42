package access

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"unicode"
)

// CheckDeviceID says why a gateway could not confine a device to its own topic.
func CheckDeviceID(id string) error {
	if id == "" || len(id) > 1024 || strings.ContainsAny(id, "/+#*>") || strings.ContainsFunc(id, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return errors.New("the id of a device with credentials must be free of spaces and of / + # * >")
	}
	return nil
}

// EncodeDevices returns the devices' credentials, for central to send to its gateways. It holds no secret.
func (r *Registry) EncodeDevices() []byte {
	encoded, _ := credentialsCodec.Append(nil, r.List(Device)) // It cannot fail.
	return encoded
}

// DecodeDevices undoes [Registry.EncodeDevices].
func DecodeDevices(encoded []byte) ([]Credential, error) {
	return credentialsCodec.Decode(credentialsCodec.Version, encoded)
}

// SetCentrals replaces the devices' credentials that came from central. They are not stored here, they do not count
// for [Registry.Any], and they yield to the registry's own. It returns the names whose connections must end, sorted.
func (r *Registry) SetCentrals(devices []Credential) (ended []string) {
	next := make(map[string]Credential, len(devices))
	for _, c := range devices {
		next[c.Name] = c
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, was := range r.centrals {
		if !bytes.Equal(was.Hash, next[name].Hash) {
			ended = append(ended, name)
		}
	}
	for name, is := range next {
		// A device with a certificate may be connected without having been known.
		if _, known := r.centrals[name]; !known && is.Revoked() {
			ended = append(ended, name)
		}
	}
	r.centrals = next
	slices.Sort(ended)
	return slices.DeleteFunc(ended, func(name string) bool {
		_, own := r.byKind[Device][name]
		return own
	})
}

// findForLogin is find, with central's credentials behind the registry's own.
func (r *Registry) findForLogin(kind Kind, name string) (Credential, bool) {
	if c, own := r.find(kind, name); own || kind != Device {
		return c, own
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	c, known := r.centrals[name]
	return c, known
}
