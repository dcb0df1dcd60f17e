apiVersion: v1
kind: ConfigMap
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
