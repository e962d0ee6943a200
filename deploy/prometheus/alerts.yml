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

  - name: disa-findings
    rules:
      - alert: DisaRecordsLost
        expr: max by (subject) (disa_finding{kind="lost"})
        labels: {severity: page}
        annotations:
          summary: "Kafka deleted {{ $value }} offsets of {{ $labels.subject }} before they were read."
          description: "Send those events again if you can, lengthen the topic's retention, and run `disa acknowledge`."
      - alert: DisaLagNearsRetention
        expr: max by (subject) (disa_finding{kind="near_retention"})
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value }} unread offsets of {{ $labels.subject }} have used up half of its retention."
          description: "Start or add workers, or lengthen the retention."
      - alert: DisaRetentionUnwatched
        expr: max by (subject) (disa_finding{kind="retention_unwatched"})
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The monitor cannot compare the lag with the retention."
          description: "`disa status` says why. Give the monitor what `disa acls` lists."
      - alert: DisaTopicMadeAgain
        expr: max by (subject) (disa_finding{kind="remade"})
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.subject }} was deleted and made again, and all that it held is gone."
          description: "`disa status` gives this topic's cure, which ends in `disa acknowledge` or a new deployment."
      - alert: DisaProducerStalled
        expr: max by (subject) (disa_finding{kind="stalled"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.subject }} has been silent for {{ $value | humanizeDuration }} while other inputs flow."
          description: "Restart its producer within max_stall_s, and results stay exact. If the topic is only quiet, silence this."
      - alert: DisaClockSkew
        expr: max by (subject) (disa_finding{kind="skew"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The events of {{ $labels.subject }} are dated {{ $value | humanizeDuration }} ahead."
          description: "Set that producer's clock."
      - alert: DisaEverythingRefused
        expr: max by (subject) (disa_finding{kind="all_refused"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "All of the last {{ $value }} records were refused."
          description: "`disa tail dead-letters` says why. Mend the producer or the mapping, then `disa resend`."
      - alert: DisaNoDefaultPlans
        expr: max by (subject) (disa_finding{kind="no_default_plans"})
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The ad server applies no default plans, so about half of the gain is lost."
          description: "Upgrade its client, or have it read the deal."
      - alert: DisaUnattributed
        expr: max by (subject) (disa_finding{kind="unattributed"})
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} clicks and purchases a minute reach no step, as {{ $labels.subject }}."
          description: "Check the producers' clocks, that every impression is sent, and window_s."
      - alert: DisaEventsBehind
        expr: max by (subject) (disa_finding{kind="behind"})
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} events a minute come behind the watermark, so rewards may be wrong."
          description: "Raise grace_s if they are out of order, or max_stall_s if their producer stalled."
      - alert: DisaWorkerGaveUp
        expr: max by (subject) (disa_finding{kind="gave_up"})
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Workers keep exiting with a cause."
          description: "`disa status` and the last line of the worker's log give it."
      - alert: DisaKafkaSilent
        expr: max by (subject) (disa_finding{kind="kafka_silent"})
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "Kafka has not answered the monitor for {{ $value | humanizeDuration }}."
          description: "Bring Kafka back. The monitor goes on by itself, and ad servers that are cut off serve δ = 1."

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
