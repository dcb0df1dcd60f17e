# A host configuration under which team-a may run the copier example. See docs/tenants.md.
tenants:
  team-a:
    directory: tenants/team-a            # relative to this file
    clusters: {hub: true, members: {matchLabels: {env: staging}}}
    namespaces: [team-a]
    rules:                               # as in an RBAC Role
      - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch]}
    impersonate: system:serviceaccount:team-a:plugins
    limits: {memory: 64Mi, cpu: 500ms, writesPerSecond: 20}
