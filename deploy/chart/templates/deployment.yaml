{{- $plugins := .Values.plugins.volume }}
{{- with .Values.plugins.configMap }}
{{- if $plugins }}{{ fail "set only one of plugins.configMap and plugins.volume" }}{{ end }}
{{- $plugins = dict "configMap" (dict "name" .) }}
{{- end }}
{{- $certificate := and .Values.webhooks.enabled .Values.webhooks.certificateSecret }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "oarlock.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "oarlock.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "oarlock.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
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
          args:
            - run
            - --plugins=/plugins
            - --config=/config/config.yaml
            - --state-dir=/state
            - --system-namespace={{ .Release.Namespace }}
            - --metrics-port={{ .Values.metricsPort }}
            - --shards={{ .Values.shards }}
            {{- if .Values.webhooks.enabled }}
            - --webhook-server-port={{ .Values.webhooks.port }}
            - --webhook-service={{ .Release.Name }}
            {{- end }}
            {{- if $certificate }}
            - --webhook-cert=/certificate
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env: {{ toJson .Values.extraEnv }}
          ports:
            - {name: metrics, containerPort: {{ .Values.metricsPort }}}
            {{- if .Values.webhooks.enabled }}
            - {name: webhooks, containerPort: {{ .Values.webhooks.port }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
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
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
