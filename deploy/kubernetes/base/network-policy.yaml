# The metrics and the page show segment values and have no password by default, so only the
# operator's Prometheus may connect. Probes and `kubectl port-forward` are not affected.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: scorewatch
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: scorewatch}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
      from:
        - namespaceSelector: {}
          podSelector:
            # Not matchLabels, into which Kustomize would write scorewatch's own labels.
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [prometheus, prometheus-agent]}
