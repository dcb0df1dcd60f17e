apiVersion: v1
kind: Service
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
  {{- with (.Values.service).annotations }}
  annotations: {{ include "oarlock.texts" . }}
  {{- end }}
spec:
  selector: {{- include "oarlock.labels" . | nindent 4 }}
  {{- with (.Values.service).ipFamilyPolicy }}
  ipFamilyPolicy: {{ . }}
  {{- end }}
  {{- with (.Values.service).ipFamilies }}
  ipFamilies: {{ toJson . }}
  {{- end }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.webhooks.enabled }}
    - {name: webhooks, port: 443, targetPort: webhooks}
    {{- end }}
    {{- if (.Values.explain).enabled }}
    - {name: explain, port: {{ include "oarlock.explainPort" . }}, targetPort: explain}
    {{- end }}
