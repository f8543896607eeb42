name: meterd
arch: ${PACKAGE_ARCH}
version: ${VERSION}
section: net
maintainer: The meterd developers
description: Meters IoT devices' traffic from MQTT heartbeats, and bills every byte exactly once.
# meterd prefers the system's time zones to its own, which age with the binary.
recommends: [tzdata]
contents:
  - { src: "${BINARY}", dst: /usr/bin/meterd, expand: true }
  - { src: deploy/systemd/*.service, dst: /usr/lib/systemd/system/ }
  - { src: dist/share/meterd.toml, dst: /etc/meterd/meterd.toml, type: config|noreplace }
  - { src: dist/share/central.toml, dst: /etc/meterd/central.toml, type: config|noreplace }
  - { src: dist/share/meterd.1.gz, dst: /usr/share/man/man1/meterd.1.gz }
  - { src: dist/share/meterd.bash, dst: /usr/share/bash-completion/completions/meterd }
  - { src: dist/share/meterd.fish, dst: /usr/share/fish/vendor_completions.d/meterd.fish }
  - { src: dist/share/meterd.zsh, dst: /usr/share/zsh/vendor-completions/_meterd, packager: deb }
  - { src: dist/share/meterd.zsh, dst: /usr/share/zsh/site-functions/_meterd, packager: rpm }
  - { src: deploy/mosquitto/meterd.conf, dst: /usr/share/meterd/mosquitto/meterd.conf }
  - { src: deploy/prometheus/alerts.yml, dst: /usr/share/meterd/prometheus/alerts.yml }
  - { src: docs/*.md, dst: /usr/share/doc/meterd/ }
# No package owns /var/lib/meterd, and no script removes it or its user: the data outlives them all.
scripts:
  postinstall: deploy/package/postinstall
  preremove: deploy/package/preremove
