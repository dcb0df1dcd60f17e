{{- $plugins := .Values.plugins.volume }}
{{- with .Values.plugins.configMap }}
{{- if $plugins }}{{ fail "set only one of plugins.configMap and plugins.volume" }}{{ end }}
{{- $plugins = dict "configMap" (dict "name" .) }}
{{- end }}
{{- $certificate := and .Values.webhooks.enabled .Values.webhooks.certificateSecret }}
{{- $explain := (.Values.explain).enabled }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "oarlock.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{ include "oarlock.labelsWith" (list . .Values.podLabels) }}
      {{- with .Values.podAnnotations }}
      annotations: {{ include "oarlock.texts" . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- with .Values.podSecurityContext }}
      securityContext: {{ toJson . }}
      {{- else }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "initContainers" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      affinity: {{ toJson .Values.affinity }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "oarlock.labels" . | nindent 14 }}
      containers:
        - name: oarlock
          image: {{ .Values.image | quote }}
          {{- with .Values.imagePullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - run
            {{- if or $plugins (not .Values.plugins.withoutBuiltIn) }}
            - --plugins=/plugins
            {{- end }}
            - --config=/config/config.yaml
            - --state-dir=/state
            - --system-namespace={{ .Release.Namespace }}
            - --metrics-port={{ .Values.metricsPort }}
            - --shards={{ .Values.shards }}
            {{- if .Values.webhooks.enabled }}
            - --webhook-server-port={{ .Values.webhooks.port }}
            - --webhook-service={{ .Release.Name }}
            {{- if .Values.webhooks.deleteOnUninstall }}
            - --webhook-owner={{ include "oarlock.clusterRole" . }}
            {{- end }}
            {{- end }}
            {{- if $certificate }}
            - --webhook-cert=/certificate
            {{- end }}
            {{- if $explain }}
            - --explain-port={{ include "oarlock.explainPort" . }}
            - --explain-cert=/explain-certificate
            - --advertise-address=$(POD_IP)
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- $env := .Values.extraEnv }}
          {{- if $explain }}
          {{- $env = append ($env | default list) (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))) }}
          {{- end }}
          env: {{ toJson $env }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, containerPort: {{ .Values.webhooks.port }}}
            {{- end }}
            {{- if $explain }}
            - {name: explain, containerPort: {{ include "oarlock.explainPort" . }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          {{- with .Values.securityContext }}
          securityContext: {{ toJson . }}
          {{- else }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
            {{- if $plugins }}
            - {name: plugins, mountPath: /plugins, readOnly: true}
            {{- end }}
            {{- if $certificate }}
            - {name: certificate, mountPath: /certificate, readOnly: true}
            {{- end }}
            {{- if $explain }}
            - {name: explain-certificate, mountPath: /explain-certificate, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        - {{ merge (dict "name" "state") (.Values.stateVolume | default (dict "emptyDir" dict)) | toJson }}
        - {name: tmp, emptyDir: {}}
        {{- with $plugins }}
        - {{ merge (dict "name" "plugins") . | toJson }}
        {{- end }}
        {{- with $certificate }}
        - {name: certificate, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if $explain }}
        - name: explain-certificate
          secret: {secretName: {{ required "explain.enabled needs explain.certificateSecret" .Values.explain.certificateSecret | quote }}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
