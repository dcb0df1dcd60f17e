apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "oarlock.labels" . | nindent 6 }}
