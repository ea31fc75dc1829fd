# The settings that most deployments touch. docs/config.md lists them all.
kafka:
  bootstrap_servers: ["${KAFKA_SERVERS:-localhost:9092}"]  # ${NAME} reads the environment
  start: earliest              # or latest; used only where there is no saved position
  group: scorewatch            # positions are copied to this group, for lag tools
  client:                      # kafka-python's settings; docs/kafka.md has TLS and SASL
    client_id: scorewatch

listen: 127.0.0.1:8947         # 0.0.0.0:8947 to be scraped from other machines
state_dir: state               # relative paths start at this file

monitors:
  # {"model": "fraud", "output": {"score": 0.91}, "outcome": "fraud", "ts": "2026-03-01T12:00:00Z",
  #  "user": {"id": "u-17", "country": "BR"}, "model_version": "v7"}
  - name: fraud
    topic: predictions
    where: {model: fraud}      # the topic carries several models
    fields:                    # dotted paths
      score: output.score
      label: outcome
      timestamp: ts            # left out: the Kafka record's time
      entity: user.id          # one user's burst of events cannot raise an alert
      version: model_version   # each version is judged apart, so a retrain needs no change here
    positive_label: fraud
    negative_label: legit      # left out: every other value is negative
    threshold: 0.8             # flagged when score >= threshold
    segment_by: [user.country] # its label in Prometheus is user_country
    max_segments: 200
    windows: [10000, 1h, 24h]  # a number is the last N labelled events
    baseline:
      learn: 7d                # or a number of events; left out, it needs no choice
      id: march-retrain        # change it and reload, to learn a new baseline
    alerts:
      metrics: [roc_auc, precision, recall]
      min_drop:
        roc_auc: 0.01            # smaller drops never page
        score_drift: 0.1         # a smaller KS distance raises no drift warning
        flag_rate: 0.3           # nor does a change of under 30% of the baseline's flag rate
      floor: {recall: 0.6}       # a limit that holds whatever the baseline is
      false_alarm_every: 90d
      no_data_after: 1h

  # {"model": "churn", "score": 0.12, "label": 0, "scores": {"v2": 0.09}}
  - name: churn
    topic: predictions         # fetched and parsed once for both monitors
    where: {model: churn}
    baseline:
      values: {roc_auc: 0.84}  # or file: validation.csv
    challengers: {v2: scores.v2}
