apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: plugins.oarlock.dev
spec:
  group: oarlock.dev
  scope: Namespaced
  names:
    kind: Plugin
    plural: plugins
    singular: plugin
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Failing, type: integer, jsonPath: .status.failing.count}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message', priority: 1}
      schema:
        openAPIV3Schema:
          description: >-
            A plugin that Oarlock pulls from an OCI registry and runs. It has the name that the plugin's manifest gives.
            One in the host's namespace is the operator's, and one in a tenant's pluginNamespace is that tenant's.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [image]
              properties:
                image:
                  description: REGISTRY/PATH:TAG, or with @sha256:DIGEST. A tag is resolved once for each edit of this field.
                  type: string
                  minLength: 1
                  maxLength: 512
                imagePullSecrets:
                  description: Secrets in this namespace with logins for the registry. Each must exist.
                  type: array
                  maxItems: 16
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string, minLength: 1, maxLength: 253}
                settings:
                  description: What the plugin reads as its settings. They replace those in the host's configuration.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                paused:
                  description: Stops the plugin's reconciles and webhooks.
                  type: boolean
            status:
              type: object
              # So that Flux and `kubectl wait` do not take a Plugin for ready before the host has seen it.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                version:
                  description: The version that runs, or that ran last.
                  type: string
                image:
                  description: The image that this version came from, with its digest.
                  type: string
                digest:
                  description: The digest of its artifact.
                  type: string
                imageGeneration:
                  description: The metadata.generation at which it was loaded.
                  type: integer
                  format: int64
                resolved:
                  description: The digest that the tag in spec.image was resolved to. Every replica loads this one.
                  type: object
                  required: [image, digest]
                  properties:
                    image: {type: string}
                    digest: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64}
                failing:
                  description: The keys whose latest reconcile failed, and the watches that give the plugin no keys.
                  type: object
                  properties:
                    count:
                      description: The number of keys.
                      type: integer
                    keys:
                      description: The first of them.
                      type: array
                      items:
                        type: object
                        properties:
                          cluster: {type: string}
                          key: {type: string}
                          controller: {type: string}
                          outcome:
                            description: retry, terminal or crash.
                            type: string
                          reason:
                            description: The reason of the last host call that failed, such as Forbidden.
                            type: string
                          error: {type: string}
                    watches:
                      description: The first of the watches.
                      type: array
                      items:
                        type: object
                        properties:
                          cluster: {type: string}
                          kind: {type: string}
                          reason: {type: string}
                missingRBAC:
                  description: What the plugin requests and RBAC does not allow, on the hub and on the first members that refuse.
                  type: array
                  items:
                    type: object
                    properties:
                      cluster: {type: string}
                      manifests:
                        description: Roles and bindings to apply on that cluster.
                        type: string
                shards:
                  description: With several shards, each replica's part of this status. Its form is the host's own.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
