apiVersion: v1
kind: Service
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
spec:
  selector: {{- include "oarlock.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
    {{- if .Values.webhooks.enabled }}
    - {name: webhooks, port: 443, targetPort: webhooks}
    {{- end }}
