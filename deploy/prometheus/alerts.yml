# docs/deployment.md has the runbook: one row for each alert.
groups:
  - name: disa-spend
    rules:
      - alert: DisaOverspending
        expr: max(disa_spend_alert) == 1
        for: 1m
        labels: {severity: page}
        annotations: {summary: Cost per treated user is over the limit against the holdout.}
      - alert: DisaSpendCeilingHit
        expr: max(disa_spend_tripped) == 1
        labels: {severity: page}
        annotations: {summary: The spend guard dropped the mode to shadow.}
      - alert: DisaSpendUnguarded
        expr: max(disa_worker_mode{mode="live"}) == 1 and on () absent(disa_spend_alert)
        for: 3m
        labels: {severity: page}
        annotations: {summary: "The mode is live, and no monitor runs."}
      - alert: DisaSpendGuardBlind
        expr: max(disa_spend_blind) == 1
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "The mode is live, and the arms cannot be compared."}
      - alert: DisaRevenueDown
        expr: max(disa_lift{measure="revenue", bound="high"}) < 0
        for: 1h
        labels: {severity: ticket}
        annotations: {summary: Treated users have brought less revenue than the holdout for an hour.}

  - name: disa-stream
    rules:
      - alert: DisaNoWorker
        expr: absent(disa_worker_state{state="running"} == 1)
        for: 5m
        labels: {severity: page}
        annotations: {summary: No worker is running.}
      - alert: DisaUnhealthy
        expr: max(disa_problems) > 0
        for: 10m
        labels: {severity: page}
        annotations: {summary: "`disa status` finds a problem."}
      - alert: DisaSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(disa_latency_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Events wait over 10 s, so actions come too late."}
      - alert: DisaWatermarkBehind
        expr: max(disa_watermark_delay_seconds) > 900
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: The watermark is over 15 minutes behind the clock.}
      - alert: DisaDeadLetters
        expr: sum(rate(disa_events_refused_total[5m])) / sum(rate(disa_events_in_total[5m])) > 0.01
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: Over 1% of events are refused.}
      - alert: DisaActionsNotReported
        expr: >-
          sum(rate(disa_steps_served_total{action="unreported"}[5m]))
          / sum(rate(disa_steps_served_total{action!="first"}[5m])) > 0.9
          and on () max(disa_worker_mode{mode="live"}) == 1
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: The ad system hardly ever reports the action that it applied.}

  - name: disa-models
    rules:
      - alert: DisaNoLearner
        expr: absent(disa_learner_learning)
        for: 15m
        labels: {severity: ticket}
        annotations: {summary: "No learner runs, so the model stays as it is."}
      - alert: DisaRoundsDropped
        expr: sum(increase(disa_learner_rounds_total{outcome="dropped"}[1h])) > 5
        labels: {severity: ticket}
        annotations: {summary: The learner dropped more than five rounds in an hour.}
      - alert: DisaModelRefused
        expr: max(increase(disa_worker_refused_models_total[15m])) > 0
        labels: {severity: ticket}
        annotations: {summary: A worker refused a model and kept the one that it had.}
      - alert: DisaWorkersDisagree
        expr: >-
          max(disa_worker_model_version) != min(disa_worker_model_version)
          or count(max by (mode) (disa_worker_mode) == 1) > 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: Workers differ in their model or their mode.}

  - name: disa-serving
    rules:
      - alert: DisaRedisNotServed
        expr: >-
          min(disa_sink_serving) == 0
          or (count(count_over_time(disa_sink_serving[6h])) and on () absent(disa_sink_serving))
        for: 3m
        labels: {severity: page}
        annotations: {summary: "A Redis is not served, or its sinks are gone, so δ is 1."}
