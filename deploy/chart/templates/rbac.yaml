{{- $clusterRole := include "oarlock.clusterRole" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "oarlock.labelsWith" (list . (.Values.serviceAccount).labels) }}
  {{- with (.Values.serviceAccount).annotations }}
  annotations: {{ include "oarlock.texts" . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [oarlock.dev], resources: [memberclusters], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [oarlock.dev], resources: [memberclusters/status], verbs: [patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  {{- if and .Values.webhooks.enabled (not .Values.webhooks.certificateSecret) }}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [oarlock-webhook], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name | quote }}}
subjects: {{- include "oarlock.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterRole | quote }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
rules:
  {{- range .Values.rbac.rules }}
  - {{ toJson . }}
  {{- end }}
  {{- if .Values.webhooks.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [oarlock.{{ .Release.Namespace }}]
    verbs: [get, list, watch, create, patch, delete]
  {{- if .Values.webhooks.deleteOnUninstall }}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [{{ $clusterRole | quote }}], verbs: [get, list, watch]}
  {{- end }}
  {{- end }}
  {{- if (.Values.explain).enabled }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterRole | quote }}
  labels: {{- include "oarlock.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterRole | quote }}}
subjects: {{- include "oarlock.subjects" . | nindent 2 }}
