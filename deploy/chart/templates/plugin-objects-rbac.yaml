{{- $name := printf "%s.plugins" (include "oarlock.clusterRole" .) }}
{{- $namespaces := list }}
{{- range (.Values.config).tenants }}{{ $namespaces = append $namespaces .pluginNamespace }}{{ end }}
{{- if (.Values.config).ociRegistries }}
{{- $namespaces = append $namespaces .Release.Namespace }}
---
# Kubernetes fills this role with the rules of those that `oarlock manifests` prints.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name | quote }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {oarlock.dev/aggregate-to: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name | quote }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name | quote }}}
subjects: {{- include "oarlock.subjects" . | nindent 2 }}
{{- end }}
{{- range compact $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name | quote }}
  namespace: {{ quote . }}
  labels: {{- include "oarlock.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [oarlock.dev], resources: [plugins], verbs: [get, list, watch]}
  - {apiGroups: [oarlock.dev], resources: [plugins/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name | quote }}
  namespace: {{ quote . }}
  labels: {{- include "oarlock.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name | quote }}}
subjects: {{- include "oarlock.subjects" $ | nindent 2 }}
{{- end }}
