# No image is published: run `make image`, and push that where your cluster can pull it.
image: oarlock:0.1.0
imagePullPolicy: ""
# Such as [{name: registry-login}].
imagePullSecrets: []

replicas: 2
# With 1, one replica works and the others stand by.
shards: 1

# The host's --config, reloaded live.
# On a hub that runs Rancher Fleet, set `plugins: {clusterstatus: {settings: {fleetCompatible: true}}}` in it.
# Otherwise that plugin and Fleet's own controller overwrite each other's status.
# The Secrets that `endpoints` name must be in the release's namespace.
# With `ociRegistries`, the host runs Plugin objects, and the chart gives it the rights for that.
config: {}
# Files beside the configuration, by name, such as the `publicKeys` and the `caFile` that it names.
configFiles: {}
extraArgs: []

plugins:
  # By default, the three in the image. Or the name of a ConfigMap of .wasm files, which holds 1 MiB in all.
  configMap: ""
  # Or any volume, such as {persistentVolumeClaim: {claimName: plugins}}.
  volume: {}
  # Leaves out the three in the image, for a host that runs only Plugin objects. Set `rbac.rules: []` with it.
  withoutBuiltIn: false

# Compiled code, pulled plugins and last good versions. With the default, they last as long as the pod.
stateVolume: {}

# For tenants' directories, charts, endpoints' caFile and credential commands.
extraVolumes: []
extraVolumeMounts: []
extraEnv: []
initContainers: []

metricsPort: 8080
# These two need the CRDs of the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
# The rules of alerts.yaml.
prometheusRule:
  enabled: false
  labels: {}

service:
  annotations: {}
  # For IPv6, such as PreferDualStack and [IPv6, IPv4]. The host listens on both families.
  ipFamilyPolicy: ""
  ipFamilies: []

webhooks:
  # Turn this on for plugins with admission. Then consider `admission: {exemptNamespaces: [kube-system]}` in `config`.
  enabled: false
  port: 9443
  # A TLS Secret, such as one of cert-manager's. By default the host makes its own.
  certificateSecret: ""
  # Has Kubernetes delete the webhook configurations when the release is uninstalled. Without it, they block writes.
  deleteOnUninstall: false

# The port on which tenants read `explain` for their own plugins.
explain:
  enabled: false
  port: 9444
  # A TLS Secret for the name by which tenants reach the Service. It is required.
  certificateSecret: ""

networkPolicy:
  enabled: false
  # The peers that may reach each port. An empty list allows all.
  metricsFrom: []
  webhooksFrom: []
  explainFrom: []
  # Rules for DNS, the hub, the members, registries and endpoints. An empty list allows all.
  egress: []

serviceAccount:
  annotations: {}
  labels: {}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
# Each replaces the chart's own as a whole. OpenShift picks the user itself, and takes
# `podSecurityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}`.
podSecurityContext: {}
securityContext: {}

resources:
  requests: {cpu: 100m, memory: 256Mi}
affinity: {}
nodeSelector: {}
tolerations: []

rbac:
  # What the three plugins in the image need. For other files, take the ClusterRole's rules from `oarlock rbac`.
  # A Plugin object brings its own, from `oarlock manifests`.
  rules:
    - apiGroups: [""]
      resources: [events]
      verbs: [create]
    - apiGroups: [""]
      resources: [namespaces]
      verbs: [get, list, watch, create, delete]
    - apiGroups: [""]
      resources: [secrets]
      verbs: [get, list, watch]
    - apiGroups: [chaos-mesh.org]
      resources: [awschaos, azurechaos, blockchaos, dnschaos, gcpchaos, httpchaos, iochaos, jvmchaos, kernelchaos,
                  networkchaos, physicalmachinechaos, podchaos, stresschaos, timechaos]
      verbs: [get, list, watch, create, patch, delete]
    - apiGroups: [chaos-mesh.org]
      resources: [remoteclusters]
      verbs: [get, list, watch, patch]
    - apiGroups: [chaos-mesh.org]
      resources: [remoteclusters/status]
      verbs: [patch]
    - apiGroups: [fleet.cattle.io]
      resources: [clusters]
      verbs: [get, list, watch, patch]
    - apiGroups: [fleet.cattle.io]
      resources: [clusters/status]
      verbs: [update]
    - apiGroups: [fleet.cattle.io]
      resources: [bundledeployments, gitrepos, helmops]
      verbs: [get, list, watch]
    - apiGroups: [fleet.cattle.io]
      resources: [clusterregistrations]
      verbs: [get, list, watch, delete]
    - apiGroups: [fleet.cattle.io]
      resources: [bundles]
      verbs: [delete]
