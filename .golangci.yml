version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    rules:
      - {linters: [forbidigo], path-except: ^internal/charging/}
      - {linters: [forbidigo], path: _test\.go$}
  settings:
    forbidigo:
      forbid: [{pattern: '^time\.(Now|Since|Until|Sleep)$', msg: charging takes the time from its caller}]
    misspell:
      ignore-rules: [mosquitto]
    errcheck:
      # Printing to a terminal or a log has no better place to report failure.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point down the map in docs/architecture.md. Each rule denies the whole module, and then allows its part.
    depguard:
      rules:
        ground:
          list-mode: lax
          files: ["${base-path}/internal/storage/**", "${base-path}/internal/mqttconn/**", "${base-path}/internal/parse/**", "${base-path}/internal/format/**", "${base-path}/internal/wait/**", "${base-path}/proto/**", "!$test"]
          deny: &module [{pkg: github.com/meterd/meterd/, desc: see the map in docs/architecture.md}]
          allow: [&storage github.com/meterd/meterd/internal/storage/, &wait github.com/meterd/meterd/internal/wait]
        engine:
          list-mode: lax
          files: ["${base-path}/state/**", "${base-path}/keyed/**", "${base-path}/checkpoint/**", "!$test"]
          deny: *module
          allow: [*storage, *wait,
            &state github.com/meterd/meterd/state,
            &keyed github.com/meterd/meterd/keyed,
            &checkpoint github.com/meterd/meterd/checkpoint]
        billing:
          list-mode: lax
          files: ["${base-path}/billing/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *state, *keyed, *checkpoint,
            &mqttconn github.com/meterd/meterd/internal/mqttconn,
            &parse github.com/meterd/meterd/internal/parse,
            &proto github.com/meterd/meterd/proto/,
            &counter github.com/meterd/meterd/internal/counter,
            &billing github.com/meterd/meterd/billing]
        billing-internal:
          list-mode: lax
          files: ["${base-path}/billing/internal/**", "${base-path}/internal/counter/**", "!$test"]
          deny: *module
        books:
          list-mode: lax
          files: ["${base-path}/internal/books/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing,
            &books github.com/meterd/meterd/internal/books,
            &charging github.com/meterd/meterd/internal/charging/]
        charging:
          list-mode: lax
          files: ["${base-path}/internal/charging/**", "!$test"]
          deny: *module
          allow: [*parse, *counter, *billing, *charging, github.com/meterd/meterd/internal/books$, github.com/meterd/meterd/internal/storage/wire]
        charging-has-no-io:
          list-mode: lax
          files: ["${base-path}/internal/charging/**", "!$test"]
          deny: [{pkg: os, desc: &pure the caller does the I/O}, {pkg: net, desc: *pure}, {pkg: syscall, desc: *pure}, {pkg: io/fs, desc: *pure},
            {pkg: io/ioutil, desc: *pure}, {pkg: log, desc: *pure}, {pkg: database/, desc: *pure}]
          allow: [net/url$]
        ingest:
          list-mode: lax
          files: ["${base-path}/ingest/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing,
            &ingest github.com/meterd/meterd/ingest]
        exchange-and-config:
          list-mode: lax
          files: ["${base-path}/internal/exchange/**", "${base-path}/internal/config/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest]
        invoicepage:
          list-mode: lax
          files: ["${base-path}/internal/invoicepage/**", "!$test"]
          deny: *module
          allow: [*proto, *billing, *books, *charging, &format github.com/meterd/meterd/internal/format]
        report:
          list-mode: lax
          files: ["${base-path}/internal/report/**", "!$test"]
          deny: *module
          allow: [*proto, *format, &invoicepage github.com/meterd/meterd/internal/invoicepage]
        serve:
          list-mode: lax
          files: ["${base-path}/internal/serve/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest, *format, *invoicepage,
            &exchange github.com/meterd/meterd/internal/exchange,
            &config github.com/meterd/meterd/internal/config,
            &report github.com/meterd/meterd/internal/report,
            &serve github.com/meterd/meterd/internal/serve]
        upload:
          list-mode: lax
          files: ["${base-path}/upload/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest, *exchange, *config]
        gateway:
          list-mode: lax
          files: ["${base-path}/internal/gateway/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest, *exchange, *config, *format, *serve,
            &upload github.com/meterd/meterd/upload,
            &gateway github.com/meterd/meterd/internal/gateway]
        central:
          list-mode: lax
          files: ["${base-path}/internal/central/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest, *exchange, *config, *format, *serve, *upload,
            &central github.com/meterd/meterd/internal/central]
        tools-and-commands:
          list-mode: lax
          files: ["${base-path}/internal/tools/**", "${base-path}/cmd/**", "!$test"]
          deny: *module
          allow: [*storage, *wait, *mqttconn, *parse, *proto, *state, *keyed, *checkpoint, *billing, *books, *charging, *ingest, *exchange, *config, *format, *serve, *upload, *gateway, *central, *invoicepage, *report,
            &tools github.com/meterd/meterd/internal/tools/]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
