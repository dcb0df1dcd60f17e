{{- define "oarlock.labels" -}}
app.kubernetes.io/name: oarlock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "oarlock.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "oarlock.labels" . | nindent 2 }}
{{- end }}

{{- define "oarlock.clusterRole" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}
{{- end }}

{{- /* The subjects of each binding. */}}
{{- define "oarlock.subjects" -}}
- {kind: ServiceAccount, name: {{ .Release.Name | quote }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}

{{- /* A map of labels or annotations as JSON. `--set a=1` gives a number, and Kubernetes takes only text. */}}
{{- define "oarlock.texts" -}}
{{- $texts := dict }}
{{- range $name, $value := . }}{{ $_ := set $texts $name (kindIs "string" $value | ternary $value (toJson $value)) }}{{ end }}
{{- toJson $texts }}
{{- end }}

{{- /* The chart's labels, with those of a value. It takes a list of the root and that value. */}}
{{- define "oarlock.labelsWith" -}}
{{- include "oarlock.texts" (merge (include "oarlock.labels" (first .) | fromYaml) (last . | default dict)) }}
{{- end }}

{{- /* `helm upgrade --reuse-values` keeps the defaults of an earlier chart, so no template relies on a newer one. */}}
{{- define "oarlock.explainPort" -}}
{{ .Values.explain.port | default 9444 }}
{{- end }}
