# The one copy of the alert rules: Prometheus loads this file, and kustomization.yaml beside it
# puts it into a PrometheusRule. Needs Prometheus 2.42 or newer, and a job named scorewatch.
#
# `last_over_time(...[15m])` carries an alert through a restart or a missed scrape, yet ends it at
# the instance's first healthy sample. `without (instance, pod)` makes replicas raise one alert
# between them.
#
# A rule with a short `for` must not fire on the last sample of a pod that is gone. It carries a
# sample for less time than its `for`, and only while the target still exists (`and ... up`).
groups:
  # The daemon holds most of these states, with its own tests of significance, so they need no
  # `for`. The two that have one are plain comparisons, which can flicker.
  - name: scorewatch.models
    rules:
      # The two decay alerts go on firing while no instance answers, as nothing says that they ended.
      - alert: ScorewatchModelDecay
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_alert_firing{metric!~"no_data|labels_stalled"}[15m])
          ) == 1
          or (
            max without (alertname, alertstate, severity) (ALERTS{alertname="ScorewatchModelDecay"})
            unless on (job, namespace) up == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }}: {{ $labels.metric }} has decayed{{ with $labels.version }} in version {{ . }}{{ end }}"
          description: |-
            {{ $own := printf "{job=%q,namespace=%q,monitor=%q,metric=%q,version=%q}[15m]"
                 $labels.job $labels.namespace $labels.monitor $labels.metric $labels.version -}}
            {{ $labels.metric }} is significantly worse
            {{- with printf "last_over_time(scorewatch_alert_value%s)" $own | query -}}
              : {{ . | first | value | printf "%.3f" }}
            {{- end }}
            {{- with printf "last_over_time(scorewatch_alert_limit%s)" $own | query }} against
              {{- . | first | value | printf " %.3f" }}
            {{- end }}
            {{- with printf "floor(last_over_time(scorewatch_alert_since_timestamp_seconds%s))" $own | query -}}
              , since {{ . | first | value | humanizeTimestamp }}
            {{- end }}.
          runbook_url: docs/runbook.md#scorewatchmodeldecay

      - alert: ScorewatchSegmentDecay
        expr: |
          max without (instance, pod) (last_over_time(scorewatch_segment_alert_firing[15m])) == 1
          or (
            max without (alertname, alertstate, severity) (ALERTS{alertname="ScorewatchSegmentDecay"})
            unless on (job, namespace) up == 1
          )
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }}: {{ $labels.metric }} has decayed in a segment"
          description: &segment |-
            {{ $labels.metric }} is significantly worse for
            {{- range $name, $text := $labels }}
              {{- if not (match "^(job|namespace|monitor|metric)$" $name) }}
                {{- printf " %s=%q" $name $text }}
              {{- end }}
            {{- end }}.
          runbook_url: docs/runbook.md#scorewatchsegmentdecay

      - alert: ScorewatchExplainedDrop
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_explained_drop_firing{cause!="retired_version"}[15m])
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: {{ $labels.metric }} has dropped because the traffic changed"
          description: >-
            {{ if eq $labels.cause "mix" }}The mix of segments{{ else }}The share of positives{{ end }}
            explains the drop. The model itself is no worse, so it needs no retraining.
          runbook_url: docs/runbook.md#scorewatchexplaineddrop

      - alert: ScorewatchSegmentExplainedDrop
        expr: max without (instance, pod) (scorewatch_segment_explained_drop_firing) == 1
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: {{ $labels.metric }} has dropped in a segment whose traffic changed"
          description: The segment's share of positives explains the drop. The model itself is no worse.
          runbook_url: docs/runbook.md#scorewatchsegmentexplaineddrop

      - alert: ScorewatchNewSegmentWorse
        expr: max without (instance, pod) (scorewatch_segment_below_overall) == 1
        for: 5m
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: a new segment is below the overall baseline"
          description: *segment
          runbook_url: docs/runbook.md#scorewatchnewsegmentworse

      - alert: ScorewatchScoreDrift
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_drift_firing{metric!~"canary_.*"}[15m])
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: scores have moved ({{ $labels.metric }})"
          description: The scores differ from the baseline's. Labels will show whether quality does.
          runbook_url: docs/runbook.md#scorewatchscoredrift

      - alert: ScorewatchCanaryDiffers
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_drift_firing{metric=~"canary_.*"}[15m])
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: version {{ $labels.version }} is unlike the one it runs beside"
          description: Its flag rate or estimated quality is far from the incumbent's on the same traffic.
          runbook_url: docs/runbook.md#scorewatchcanarydiffers

      - alert: ScorewatchRetiredVersionWorse
        expr: |
          max without (instance, pod, cause) (
            last_over_time(scorewatch_explained_drop_firing{cause="retired_version"}[15m])
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: version {{ $labels.version }} had a worse {{ $labels.metric }}"
          description: That version no longer serves, so nothing needs to be rolled back.
          runbook_url: docs/runbook.md#scorewatchretiredversionworse

      - alert: ScorewatchEstimatedDecay
        expr: max without (instance, pod) (scorewatch_estimate_warning) == 1
        for: 5m
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: quality is estimated to have dropped"
          description: The estimate comes from scores alone, ahead of their labels.
          runbook_url: docs/runbook.md#scorewatchestimateddecay

      - alert: ScorewatchNoData
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_alert_firing{metric="no_data"}[15m])
          ) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }}: no data"
          description: Nothing usable has arrived for `alerts.no_data_after`, so decay would go unseen.
          runbook_url: docs/runbook.md#scorewatchnodata

      - alert: ScorewatchLabelsStalled
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_alert_firing{metric="labels_stalled"}[15m])
          ) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.monitor }}: labels have stalled"
          description: Predictions are no longer getting labels, so they cannot be judged.
          runbook_url: docs/runbook.md#scorewatchlabelsstalled

      - alert: ScorewatchBaselineWorse
        expr: max without (instance, pod) (last_over_time(scorewatch_baseline_worse[15m])) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: the new baseline has a worse {{ $labels.metric }}"
          description: Alerts now compare with a level that is significantly worse than the last.
          runbook_url: docs/runbook.md#scorewatchbaselineworse

  # A restart clears some of these signals for a moment; `keep_firing_for` bridges that.
  - name: scorewatch.pipeline
    rules:
      - alert: ScorewatchBaselineNotReady
        expr: |
          max without (instance, pod, state) (
            last_over_time(scorewatch_monitor_state{state="armed"}[15m])
          ) == 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: no baseline after a day"
          description: Alerts against the baseline are not armed, so decay would go unseen.
          runbook_url: docs/runbook.md#scorewatchbaselinenotready

      - alert: ScorewatchBaselineRefused
        expr: max without (instance, pod) (scorewatch_baseline_refused) == 1
        for: 10m
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: the baseline is too poor to arm ({{ $labels.reason }})"
          description: The model looks broken from the start, and decay cannot page until it has a baseline.
          runbook_url: docs/runbook.md#scorewatchbaselinerefused

      # The causes that are left out have rules of their own.
      - alert: ScorewatchSetupProblem
        expr: |
          max without (instance, pod) (
            scorewatch_monitor_problem{cause!~"baseline_refused|labels_in_doubt|backfill"}
            or last_over_time(
              scorewatch_monitor_problem{cause!~"baseline_refused|labels_in_doubt|backfill"}[3m]
            ) and on (job, namespace, instance) up
          ) == 1
        for: 10m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: likely mistake in the setup ({{ $labels.cause }})"
          description: The status page and the log say what was seen and which setting to check.
          runbook_url: docs/runbook.md#scorewatchsetupproblem

      - alert: ScorewatchEventsSetAside
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_monitor_problem{cause=~"labels_in_doubt|backfill"}[15m])
          ) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: some events are kept out of alerts ({{ $labels.cause }})"
          description: The status page and the log say which period, and why.
          runbook_url: docs/runbook.md#scorewatcheventssetaside

      # A tombstone is a deletion, not a fault.
      - alert: ScorewatchManyRejected
        expr: |
          max without (instance, pod) (
            (
              sum without (reason) (
                increase(scorewatch_events_rejected_total{reason!="tombstone"}[15m])
              ) >= 10
            ) / (
              sum without (reason) (
                increase(scorewatch_events_rejected_total{reason!="tombstone"}[15m])
              ) + increase(scorewatch_events_total[15m])
            )
          ) > 0.05
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: many events are rejected"
          description: "{{ $value | humanizePercentage }} of the last 15 minutes' events were unusable."
          runbook_url: docs/runbook.md#scorewatchmanyrejected

      - alert: ScorewatchManyLabelsRejected
        expr: |
          max without (instance, pod) (
            (
              sum without (reason) (
                increase(scorewatch_labels_rejected_total{reason!="tombstone"}[15m])
              ) >= 10
            ) / (
              sum without (reason) (
                increase(scorewatch_labels_rejected_total{reason!="tombstone"}[15m])
              ) + increase(scorewatch_labels_total[15m])
            )
          ) > 0.05
        for: 5m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: many labels are rejected"
          description: "{{ $value | humanizePercentage }} of the last 15 minutes' labels were unusable."
          runbook_url: docs/runbook.md#scorewatchmanylabelsrejected

      - alert: ScorewatchSegmentOverflow
        expr: |
          max without (instance, pod) (
            (increase(scorewatch_events_overflowed_total[1h]) >= 100)
              / increase(scorewatch_events_total[1h])
          ) > 0.1
        for: 1h
        keep_firing_for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.monitor }}: many events have no segment of their own"
          description: "{{ $value | humanizePercentage }} of the last hour's events went to __other__."
          runbook_url: docs/runbook.md#scorewatchsegmentoverflow

      - alert: ScorewatchKafkaDown
        expr: |
          min without (instance, pod) (
            scorewatch_kafka_up
            or last_over_time(scorewatch_kafka_up[3m]) and on (job, namespace, instance) up
          ) == 0
        for: 5m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: scorewatch cannot read Kafka
          description: The brokers do not answer or refuse the daemon. Its log gives the cause.
          runbook_url: docs/runbook.md#scorewatchkafkadown

      - alert: ScorewatchTopicMissing
        expr: |
          max without (instance, pod) (
            scorewatch_kafka_topic_missing
            or last_over_time(scorewatch_kafka_topic_missing[3m]) and on (job, namespace, instance) up
          ) == 1
        for: 5m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Topic {{ $labels.topic }} is missing"
          description: It does not exist, or the daemon may not read it.
          runbook_url: docs/runbook.md#scorewatchtopicmissing

      - alert: ScorewatchTopicStalled
        expr: |
          max without (instance, pod) (
            scorewatch_kafka_topic_stalled
            or last_over_time(scorewatch_kafka_topic_stalled[3m]) and on (job, namespace, instance) up
          ) == 1
        for: 5m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Topic {{ $labels.topic }} waits for the Schema Registry"
          description: Reading is paused until the registry answers.
          runbook_url: docs/runbook.md#scorewatchtopicstalled

      # Large, or growing at any size. Minima over 5 minutes ignore bursts.
      - alert: ScorewatchKafkaLagging
        expr: |
          max without (instance, pod, partition) (
            min_over_time(scorewatch_kafka_lag_events[5m]) > 100000
            or
            min_over_time(scorewatch_kafka_lag_events[5m])
              > max_over_time(scorewatch_kafka_lag_events[5m] offset 10m)
          )
        for: 15m
        keep_firing_for: 15m
        labels: {severity: warning}
        annotations:
          summary: "scorewatch is behind on topic {{ $labels.topic }}"
          description: "A partition has {{ $value | humanize }} unread events, so alerts come late."
          runbook_url: docs/runbook.md#scorewatchkafkalagging

      # Not `increase`, which misses the first gap: the series appears with it. Gaps tend to
      # follow an outage, so the earlier count is looked for a week back. A pod that replaces
      # another takes over its count under new labels, which the second `unless` allows for.
      - alert: ScorewatchKafkaGap
        expr: |
          max without (instance, pod) (
            last_over_time(scorewatch_kafka_gaps_total[15m]) > 0
            unless
            last_over_time(scorewatch_kafka_gaps_total[15m])
              == last_over_time(scorewatch_kafka_gaps_total[7d] offset 1h)
            unless
            last_over_time(scorewatch_kafka_gaps_total[15m]) == ignoring (instance, pod) group_left
              max without (instance, pod) (last_over_time(scorewatch_kafka_gaps_total[7d] offset 1h))
          )
        labels: {severity: warning}
        annotations:
          summary: "Records of topic {{ $labels.topic }} were skipped ({{ $labels.reason }})"
          description: They could not be read, and the metrics leave them out.
          runbook_url: docs/runbook.md#scorewatchkafkagap

      - alert: ScorewatchCheckpointFailing
        expr: |
          min without (instance, pod) (
            scorewatch_checkpoint_ok
            or last_over_time(scorewatch_checkpoint_ok[3m]) and on (job, namespace, instance) up
          ) == 0
        for: 5m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: scorewatch cannot save its state
          description: Monitoring goes on from memory. A restart would go back to the last save.
          runbook_url: docs/runbook.md#scorewatchcheckpointfailing

      - alert: ScorewatchReloadRefused
        expr: |
          min without (instance, pod) (
            scorewatch_config_reload_ok
            or last_over_time(scorewatch_config_reload_ok[3m]) and on (job, namespace, instance) up
          ) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: scorewatch refused its new config
          description: The old config is still in use. A restart would fail.
          runbook_url: docs/runbook.md#scorewatchreloadrefused

      # `timestamp` is the time of the scrape, so a daemon that is down does not also look stuck.
      - alert: ScorewatchStuck
        expr: |
          max without (instance, pod) (
            timestamp(scorewatch_report_timestamp_seconds) - scorewatch_report_timestamp_seconds
          ) > 120
        for: 3m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: scorewatch serves old metrics
          description: "They were computed {{ $value | humanizeDuration }} ago."
          runbook_url: docs/runbook.md#scorewatchstuck

      - alert: ScorewatchDown
        expr: |
          max without (instance, pod) (up{job=~"scorewatch.*"}) == 0
          or absent(up{job="scorewatch"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} is down"
          description: No instance answers Prometheus, so decay would go unseen.
          runbook_url: docs/runbook.md#scorewatchdown

      - alert: ScorewatchReplicaDown
        expr: |
          up{job=~"scorewatch.*"} == 0
          and ignoring (instance, pod) max without (instance, pod) (up{job=~"scorewatch.*"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down"
          description: "Another instance of {{ $labels.job }} still answers."
          runbook_url: docs/runbook.md#scorewatchreplicadown
