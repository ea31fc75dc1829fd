# An example to adapt. Every receiver points at receiver.py, which prints what it is sent: put
# your own pagerduty_configs, slack_configs or URLs in their place.
route:
  receiver: team
  group_by: [job, namespace, monitor, alertname]
  group_wait: 30s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    # Overall decay also calls the retraining webhook, and again each day that it lasts. A drop that
    # the traffic explains is ScorewatchExplainedDrop, a warning, which only goes to the team.
    - matchers: [alertname="ScorewatchModelDecay"]
      receiver: retrain
      repeat_interval: 24h
      continue: true
    # One page for a monitor, however many of its metrics and segments have decayed.
    - matchers: [alertname=~"ScorewatchModelDecay|ScorewatchSegmentDecay"]
      receiver: pager
      group_by: [job, namespace, monitor]
    - matchers: [severity="critical"]
      receiver: pager

receivers:
  - name: team
    webhook_configs:
      - url: http://receiver:8080/team
  - name: pager
    webhook_configs:
      - url: http://receiver:8080/pager
  - name: retrain
    webhook_configs:
      - url: http://receiver:8080/retrain
        send_resolved: false
