{{- if (.Values.networkPolicy).enabled }}
{{- $policy := .Values.networkPolicy }}
{{- $ports := dict "metrics" true "webhooks" .Values.webhooks.enabled "explain" (.Values.explain).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "oarlock.labels" . | nindent 6 }}
  policyTypes: [Ingress{{ if $policy.egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $isOpen := $ports }}
    {{- if $isOpen }}
    - ports: [{port: {{ $port }}}]
      {{- with get $policy (printf "%sFrom" $port) }}
      from: {{ toJson . }}
      {{- end }}
    {{- end }}
    {{- end }}
    {{- if $ports.explain }}
    # The replicas ask each other.
    - ports: [{port: explain}]
      from: [{podSelector: {matchLabels: {{ include "oarlock.labelsWith" (list . nil) }}}}]
    {{- end }}
  {{- with $policy.egress }}
  egress:
    {{- range . }}
    - {{ toJson . }}
    {{- end }}
    {{- if $ports.explain }}
    - ports: [{port: explain}]
      to: [{podSelector: {matchLabels: {{ include "oarlock.labelsWith" (list $ nil) }}}}]
    {{- end }}
  {{- end }}
{{- end }}
