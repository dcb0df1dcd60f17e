{{- include "oarlock.checkConfig" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
  {{- range $name, $text := .Values.configFiles }}
  {{ quote $name }}: {{ quote $text }}
  {{- end }}
