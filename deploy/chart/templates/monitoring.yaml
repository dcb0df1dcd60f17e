{{- if (.Values.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "oarlock.labelsWith" (list . .Values.serviceMonitor.labels) }}
spec:
  # The alerts expect the job `oarlock`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "oarlock.labels" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval | default "30s" | quote }}}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "oarlock.labelsWith" (list . .Values.prometheusRule.labels) }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
