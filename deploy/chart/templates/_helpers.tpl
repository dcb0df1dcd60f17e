{{- define "oarlock.labels" -}}
app.kubernetes.io/name: oarlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "oarlock.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "oarlock.labels" . | nindent 2 }}
{{- end }}
