# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy live deployment raises nothing
    interval: 1m
    input_series:
      - {series: 'disa_worker_state{state="running"}', values: 1x70}
      - {series: 'disa_worker_mode{mode="live"}', values: 1x70}
      - {series: 'disa_worker_mode{mode="shadow"}', values: 0x70}
      - {series: 'disa_worker_model_version{instance="a"}', values: 4x70}
      - {series: 'disa_worker_model_version{instance="b"}', values: 4x70}
      - {series: disa_worker_refused_models_total, values: 1x70}
      - {series: disa_watermark_delay_seconds, values: 35x70}
      - {series: disa_events_in_total, values: 0+1000x70}
      - {series: disa_events_refused_total, values: 0+1x70}
      - {series: 'disa_steps_served_total{action="fresh"}', values: 0+10x70}
      - {series: 'disa_steps_served_total{action="unreported"}', values: 0+10x70}
      - {series: 'disa_latency_seconds_bucket{le="1.0"}', values: 0+1000x70}
      - {series: 'disa_latency_seconds_bucket{le="+Inf"}', values: 0+1000x70}
      - {series: disa_learner_learning, values: 0x70}
      - {series: 'disa_learner_rounds_total{outcome="dropped"}', values: 2x70}
      - {series: 'disa_lift{measure="revenue", bound="high"}', values: 3x70}
      - {series: 'disa_lift{measure="revenue", bound="low"}', values: -1x70}
      - {series: disa_spend_alert, values: 0x70}
      - {series: disa_spend_tripped, values: 0x70}
      - {series: disa_spend_blind, values: 0x70}
      - {series: disa_problems, values: 0x70}
    promql_expr_test:
      - {expr: "count_over_time(ALERTS[65m])", eval_time: 65m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - {series: 'disa_worker_state{state="running"}', values: 0x70}
      - {series: 'disa_worker_mode{mode="live"}', values: 1x70}
      - {series: 'disa_worker_model_version{instance="a"}', values: 4x70}
      - {series: 'disa_worker_model_version{instance="b"}', values: 3x70}
      - {series: disa_worker_refused_models_total, values: 0+1x70}
      - {series: disa_watermark_delay_seconds, values: 0+60x70}
      - {series: disa_events_in_total, values: 0+1000x70}
      - {series: disa_events_refused_total, values: 0+50x70}
      - {series: 'disa_steps_served_total{action="first"}', values: 0+100x70}
      - {series: 'disa_steps_served_total{action="unreported"}', values: 0+10x70}
      - {series: 'disa_latency_seconds_bucket{le="10.0"}', values: 0+10x70}
      - {series: 'disa_latency_seconds_bucket{le="30.0"}', values: 0+1000x70}
      - {series: 'disa_latency_seconds_bucket{le="+Inf"}', values: 0+1000x70}
      - {series: 'disa_learner_rounds_total{outcome="dropped"}', values: 0+1x70}
      - {series: 'disa_lift{measure="revenue", bound="high"}', values: -1x70}
      - {series: disa_spend_alert, values: 1x70}
      - {series: disa_spend_tripped, values: 1x70}
      - {series: disa_spend_blind, values: 1x70}
      - {series: disa_problems, values: 1x70}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", alertname!="DisaSpendUnguarded"})
        eval_time: 65m
        exp_samples: [{labels: "{}", value: 14}]

  - name: a missing monitor matters once the mode is live
    interval: 1m
    input_series:
      - {series: 'disa_worker_mode{mode="live"}', values: 0x10 1x10}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="DisaSpendUnguarded"}', eval_time: 9m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing", alertname="DisaSpendUnguarded"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]

  - name: a Redis that is not served, and then sinks that are gone
    interval: 1m
    input_series:
      - {series: disa_sink_serving, values: 1x9 0x9 1x9 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertname="DisaRedisNotServed"}', eval_time: 9m, exp_samples: []}
      - {expr: 'ALERTS{alertname="DisaRedisNotServed"}', eval_time: 29m, exp_samples: []}
      - expr: count(ALERTS{alertstate="firing", alertname="DisaRedisNotServed"})
        eval_time: 15m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS{alertstate="firing", alertname="DisaRedisNotServed"})
        eval_time: 40m
        exp_samples: [{labels: "{}", value: 1}]

  - name: each finding raises its alert, with what and how much
    interval: 1m
    input_series:
      - {series: 'disa_finding{kind="lost", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="near_retention", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="retention_unwatched", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="remade", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="stalled", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="skew", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="all_refused", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="no_default_plans", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="unattributed", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="behind", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="gave_up", subject="ads.clicks"}', values: 1500x40}
      - {series: 'disa_finding{kind="kafka_silent", subject="ads.clicks"}', values: 1500x40}
    promql_expr_test:
      - expr: count(ALERTS{alertstate="firing", subject="ads.clicks"})
        eval_time: 35m
        exp_samples: [{labels: "{}", value: 12}]
    alert_rule_test:
      - alertname: DisaRecordsLost
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: page, subject: ads.clicks}
            exp_annotations:
              summary: Kafka deleted 1500 offsets of ads.clicks before they were read.
              description: "Send those events again if you can, lengthen the topic's retention, and run `disa acknowledge`."
