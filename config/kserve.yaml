# A model behind KServe, whose logger writes to Kafka through a Knative broker or sink.
# See docs/events.md.
kafka:
  bootstrap_servers: localhost:9092

monitors:
  # Headers: ce_type: org.kubeflow.serving.inference.response, ce_id: 0009174a-24a8, ...
  # {"predictions": [[0.2, 0.8], [0.9, 0.1]]}
  - name: churn
    topic: kserve.logs
    where:
      "@header.ce_type": org.kubeflow.serving.inference.response  # requests are on this topic too
      "@header.ce_inferenceservicename": churn
    fields:
      score: predictions.*.1     # with the V2 protocol: outputs.0.data.1::2
      id: "@header.ce_id"
    # One label for each instance of the request, in their order:
    # {"request_id": "0009174a-24a8", "labels": [1, 0]}
    labels:
      topic: churn.labels
      fields: {id: request_id, label: labels.*}
      wait: 30d
      mature_after: 7d
