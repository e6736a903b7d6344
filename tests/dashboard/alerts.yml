# For `promtool test rules`. All is well for 10 minutes, and then everything goes wrong.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: chime_store_up, values: 1x10 0x15 }
      - { series: 'chime_store_up{instance="slow"}', values: 1x26 }
      - { series: 'chime_store_counted{instance="slow"}', values: 1x10 0x15 }
      - { series: chime_timers_up, values: 1x10 0x15 }
      - { series: 'chime_concerns{kind="backlog",severity="warning",name="mail"}', values: 0x10 1x15 }
      - { series: 'chime_concerns{kind="pause",severity="note",name="mail"}', values: 1x26 }
      - { series: 'chime_concerns{kind="schedule_overdue",severity="urgent",name="mail"}', values: 0x10 1x15 }
      - { series: 'chime_timer_lateness_seconds_bucket{le="0.1"}', values: 0+100x10 1000x15 }
      - { series: 'chime_timer_lateness_seconds_bucket{le="1"}', values: 0+100x26 }
      - { series: 'chime_timer_lateness_seconds_bucket{le="+Inf"}', values: 0+100x26 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 10m, exp_samples: [] }
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="ChimeStoreDown"}', value: 1 }
          - { labels: '{alertname="ChimeNotCounted"}', value: 1 }
          - { labels: '{alertname="ChimeTimersStalled"}', value: 1 }
          - { labels: '{alertname="ChimeWarning"}', value: 1 }
          - { labels: '{alertname="ChimeUrgent"}', value: 1 }
          - { labels: '{alertname="ChimeTimersLate"}', value: 1 }
