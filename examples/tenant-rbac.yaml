# What team-a's identity may do. Apply it on the hub and on each of the tenant's members.
apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: plugins, namespace: team-a}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: plugins, namespace: team-a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plugins}
subjects:
  - {kind: ServiceAccount, name: plugins, namespace: team-a}
