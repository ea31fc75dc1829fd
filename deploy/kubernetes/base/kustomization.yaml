apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - service.yaml
  - monitoring.yaml
  - network-policy.yaml

transformers:
  - ../../prometheus  # fills the PrometheusRule from rules.yml

# Its name carries a hash of the file, so a changed config restarts the pod.
configMapGenerator:
  - name: scorewatch
    files: [config.yaml]

labels:
  - pairs: {app.kubernetes.io/name: scorewatch}
    includeSelectors: true
