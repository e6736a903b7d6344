# Prometheus alert rules for actix-chime. Every replica reports the same store, hence `max`.
groups:
  - name: chime
    rules:
      - alert: ChimeStoreDown
        expr: chime_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its job store"
      - alert: ChimeNotCounted
        expr: chime_store_counted == 0 and chime_store_up == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot count its job store in time, so other alerts may be missing"
      - alert: ChimeTimersStalled
        expr: chime_timers_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The timers of {{ $labels.instance }} have stopped, or their arbiter is blocked"
      - alert: ChimeUrgent
        expr: max by (job, kind, name) (chime_concerns{severity="urgent"}) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }}: `chime health` and the dashboard say why"
      - alert: ChimeWarning
        expr: max by (job, kind, name) (chime_concerns{severity="warning"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }}: `chime health` and the dashboard say why"
      - alert: ChimeTimersLate
        expr: histogram_quantile(0.99, rate(chime_timer_lateness_seconds_bucket[5m])) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the fires of {{ $labels.instance }} are more than 250 ms late"
