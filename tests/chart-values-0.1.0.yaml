# No image is published: build deploy/Dockerfile, and push it where your cluster can pull it.
image: oarlock:0.1.0

replicas: 2
# With 1, one replica works and the others stand by.
shards: 1

# The host's --config, reloaded live.
config: {}
extraArgs: []

plugins:
  # By default, the three in the image. Or the name of a ConfigMap of .wasm files, which holds 1 MiB in all.
  configMap: ""
  # Or any volume, such as {persistentVolumeClaim: {claimName: plugins}}.
  volume: {}

# Compiled code and last good versions. With the default, they last as long as the pod.
stateVolume: {}

# For tenants' directories, charts and credential commands.
extraVolumes: []
extraVolumeMounts: []
extraEnv: []

metricsPort: 8080

webhooks:
  # Turn this on for plugins with admission.
  enabled: false
  port: 9443
  # A TLS Secret, such as one of cert-manager's. By default the host makes its own.
  certificateSecret: ""

resources:
  requests: {cpu: 100m, memory: 256Mi}
affinity: {}
nodeSelector: {}
tolerations: []

rbac:
  # What the three plugins in the image need. For others, take the ClusterRole's rules from `oarlock rbac`.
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
