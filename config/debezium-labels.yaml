# Labels from a database table, through Debezium. See docs/events.md.
kafka:
  bootstrap_servers: localhost:9092

monitors:
  # {"transaction_id": 81, "score": 0.91, "ts": 1772366400}
  - name: fraud
    topic: fraud.scored
    fields: {id: transaction_id, timestamp: ts}
    # {"op": "c", "before": null, "after": {"transaction_id": 81, "is_fraud": true}, "source": {...}}
    # {"op": "d", "before": {"transaction_id": 81}, "after": null, "source": {...}}
    # If the JSON converter has schemas.enable on, start each of these paths with `payload.`
    labels:
      topic: bank.public.verdicts
      fields: {id: after.transaction_id, label: after.is_fraud, timestamp: source.ts_ms}
      retract: {op: d}           # a deleted row takes its label back
      wait: 30d
      mature_after: 7d
