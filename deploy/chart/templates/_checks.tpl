{{- /* Refuses what the host would, and what values.schema.json cannot see: mistakes that span two keys. */}}
{{- define "oarlock.checkConfig" -}}
{{- $config := .Values.config | default dict }}
{{- $files := list }}
{{- $pluginNamespaces := list }}
{{- range $section := list "plugins" "tenants" }}
  {{- range $name, $entry := get $config $section | default dict }}
    {{- range ($entry).endpoints }}
      {{- if not (hasKey ($config.endpoints | default dict) (toString .)) }}
        {{- fail (printf "config.%s.%s.endpoints names %v, which does not exist: add it under config.endpoints" $section $name .) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $tenant := $config.tenants }}
  {{- if has $.Release.Namespace (append ($tenant.namespaces | default list) $tenant.pluginNamespace) }}
    {{- fail (printf "config.tenants.%s cannot have the release's namespace: give it another" $name) }}
  {{- end }}
  {{- with $tenant.pluginNamespace }}
    {{- if has . $pluginNamespaces }}{{ fail (printf "two tenants have the pluginNamespace %v: give each its own" .) }}{{ end }}
    {{- $pluginNamespaces = append $pluginNamespaces . }}
  {{- end }}
{{- end }}
{{- range $config.ociRegistries }}{{ $files = append (concat $files (.publicKeys | default list)) .caFile }}{{ end }}
{{- range $config.endpoints }}{{ $files = append $files .caFile }}{{ end }}
{{- range compact $files }}
  {{- /* A path with a folder in it may lead to one of extraVolumeMounts. */}}
  {{- $name := clean (toString .) }}
  {{- if and (not (contains "/" $name)) (not (hasKey ($.Values.configFiles | default dict) $name)) (not (include "oarlock.mountsIntoConfig" $)) }}
    {{- fail (printf "config names the file %s, which the pod will not have: add it to configFiles" $name) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "oarlock.mountsIntoConfig" -}}
{{- range .Values.extraVolumeMounts }}{{ if hasPrefix "/config/" (toString .mountPath) }}true{{ end }}{{ end }}
{{- end }}
