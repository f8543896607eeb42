# Alert rules for gateways and central. They expect the scrape job to be named meterd.
groups:
  - name: meterd
    rules:
      - alert: MeterdDown
        expr: up{job="meterd"} == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer. Look at systemctl status meterd." }
      - alert: MeterdNotReady
        expr: meterd_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} takes nothing in. meterd status says why." }
      - alert: MeterdBillsAreLate
        expr: meterd_lag_seconds > 6 * meterd_window_seconds + 60
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "Windows are not closing on {{ $labels.instance }}. Run meterd doctor." }
      - alert: MeterdBrokerLostSession
        expr: meterd_broker_lost_sessions_total > 0
        labels: { severity: critical }
        annotations: { summary: "The broker of {{ $labels.instance }} lost its queue. Turn its persistence on." }
      - alert: MeterdAtItsConnectionLimit
        expr: increase(meterd_listener_refused_total{cause="limit"}[15m]) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} refuses devices for lack of room. meterd status says which limit to raise." }
      - alert: MeterdReloadFailed
        expr: meterd_reload_failed == 1
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} still bills by its old settings. meterd status says why." }
      - alert: MeterdRejectingInput
        expr: >-
          sum by (instance) (rate(meterd_heartbeats_total{outcome="rejected"}[15m]))
          > 0.01 * sum by (instance) (rate(meterd_heartbeats_total[15m]))
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Over 1% of heartbeats are rejected on {{ $labels.instance }}. meterd rejects says why." }
      - alert: MeterdBackPressure
        expr: rate(meterd_back_pressure_seconds_total[10m]) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot keep up. Check its disk with meterd doctor." }
      - alert: MeterdCheckpointsFailing
        expr: meterd_checkpoint_failures > 0
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Checkpoints fail on {{ $labels.instance }}. meterd checkpoints says why." }
      - alert: MeterdDiskLow
        expr: meterd_disk_free_bytes < 2 * meterd_disk_floor_bytes
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Intake will stop on {{ $labels.instance }}. Free some space, or lower retention.budget." }
      - alert: MeterdCertificateExpiring
        expr: meterd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations: { summary: "The {{ $labels.setting }} that {{ $labels.instance }} presents has under 14 days left. Renew it." }
      - alert: MeterdCertificateNotRenewed
        expr: meterd_certificate_renewal_failed == 1
        for: 5m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot use its new {{ $labels.setting }}. meterd status says why." }
      - alert: MeterdNearDeviceLimit
        expr: meterd_devices > 0.8 * meterd_devices_limit
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} will reject new devices. Raise limits.devices." }
      - alert: MeterdUploadBacklog
        expr: meterd_upload_unsent_age_seconds > 3600
        labels: { severity: warning }
        annotations: { summary: "Entries on {{ $labels.instance }} have waited an hour for central. meterd status says why." }
      - alert: MeterdGatewayBehind
        expr: meterd_central_gateway_behind == 1
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.gateway }} is behind. If it is gone, replace it with meterd recover, or retire it." }
      - alert: MeterdBatchSetAside
        expr: increase(meterd_central_batches_set_aside_total[1h]) > 0
        labels: { severity: warning }
        annotations: { summary: "Central could not store a batch of {{ $labels.gateway }}. meterd fleet says why." }
      - alert: MeterdSettlingStopped
        expr: meterd_central_settling_stopped == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "Central cannot settle prices, so invoices stay incomplete. meterd status says why." }
      - alert: MeterdBackupFailing
        expr: meterd_central_backup_failing == 1
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "Central cannot back itself up. meterd status says why." }
      - alert: MeterdBackupTooOld
        expr: meterd_central_backup_age_seconds > 2 * (meterd_central_backup_interval_seconds > 0)
        for: 1h
        labels: { severity: critical }
        annotations: { summary: "Central has no recent backup of its catalogs, credits and invoices. Run meterd doctor --central." }
      - alert: MeterdGatewayOutOfContact
        expr: meterd_central_gateway_silent_seconds > 6 * 3600
        labels: { severity: critical }
        annotations: { summary: "Central has not heard from {{ $labels.gateway }} for six hours, so invoices and alerts lack its usage." }
      - alert: MeterdAlertsUndelivered
        expr: meterd_alerts_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.instance }} cannot deliver alerts by {{ $labels.channel }}. meterd status says why." }
