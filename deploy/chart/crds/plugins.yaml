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
        - {name: Rollout, type: string, jsonPath: .status.rollout.phase}
        - {name: Step, type: integer, jsonPath: .status.rollout.step}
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
                rollout:
                  description: >-
                    Gives each new version its keys in steps, and takes it back if it does worse than the old one.
                    Without it, all keys switch at once.
                  type: object
                  properties:
                    steps:
                      description: Each lasts until its keys have run and its hold has passed. The remaining keys come last.
                      type: array
                      maxItems: 50
                      items:
                        type: object
                        x-kubernetes-validations:
                          - rule: >-
                              [has(self.shadow) && self.shadow, has(self.members), has(self.objects), has(self.percent),
                              has(self.approve) && self.approve].filter(given, given).size() in (has(self.hold) ? [0, 1] : [1])
                            message: give a step one of shadow, members, objects, percent and approve, or only a hold
                        properties:
                          shadow:
                            description: Dry-runs both versions on every key, and reports where they differ.
                            type: boolean
                          members:
                            description: Adds the keys on the members with these labels, and the hub keys that name one in their memberField.
                            type: object
                            properties: &selector
                              matchLabels:
                                type: object
                                additionalProperties: {type: string}
                              matchExpressions:
                                type: array
                                items:
                                  type: object
                                  required: [key, operator]
                                  properties:
                                    key: {type: string}
                                    operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                    values: {type: array, items: {type: string}}
                          objects:
                            description: Adds the keys whose own objects have these labels.
                            type: object
                            properties: *selector
                          percent:
                            description: Adds a stable share of all keys, rounded up.
                            type: integer
                            minimum: 1
                            maximum: 100
                          approve:
                            description: Waits until the annotation oarlock.dev/rollout-approve is DIGEST/STEP.
                            type: boolean
                          hold:
                            description: How long to stay at this step after its keys have run, such as 30s or 1h30m.
                            type: string
                            pattern: '^([0-9]+(\.[0-9]+)?(h|m|s|ms))+$'
                            maxLength: 32
                    tolerate:
                      description: Past any of these, every key returns to the old version.
                      type: object
                      properties:
                        newFailures:
                          description: Keys that fail three times in a row, or terminally, where the old version succeeds. None by default.
                          type: integer
                          minimum: 0
                          maximum: 1000
                        writes:
                          description: Changes that the old version would not have made, deletes included. Unlimited if omitted.
                          type: integer
                          minimum: 0
                        deletes:
                          description: Deletes that the old version would not have made. Unlimited if omitted.
                          type: integer
                          minimum: 0
            status:
              type: object
              # So that Flux and `kubectl wait` do not take a Plugin for ready before the host has seen it.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                version:
                  description: The version that runs outside a rollout's steps, or that ran last.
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
                rollout:
                  description: The latest rollout.
                  type: object
                  properties:
                    phase: {type: string, enum: [Progressing, Paused, Complete, RolledBack]}
                    reason: {type: string}
                    message: {type: string}
                    step:
                      description: It counts from 1. The one after the last in spec takes the remaining keys.
                      type: integer
                    attempt:
                      description: The metadata.generation at which it began.
                      type: integer
                      format: int64
                    endedAtGeneration: {type: integer, format: int64}
                    version:
                      description: The new version.
                      type: string
                    image: {type: string}
                    digest: {type: string}
                    from:
                      description: The old version.
                      type: object
                      properties:
                        version: {type: string}
                        image: {type: string}
                        digest: {type: string}
                    startedAt: {type: string, format: date-time}
                    holdStartedAt: {type: string, format: date-time}
                    keys:
                      description: How many keys the step selects, and how many of those have run.
                      type: object
                      properties:
                        selected: {type: integer}
                        done: {type: integer}
                    newFailures: {type: integer}
                    writes:
                      description: The changes that only the new version would make, as far as spec has a tolerance for them.
                      type: integer
                    deletes: {type: integer}
                    evidence:
                      description: The first of those failures and changes. What caused a rollback comes first.
                      type: array
                      items:
                        type: object
                        properties:
                          cluster: {type: string}
                          key: {type: string}
                          controller: {type: string}
                          message: {type: string}
                    differing:
                      description: How many keys differed in a shadow step.
                      type: integer
                    differences:
                      description: The first of them.
                      type: array
                      items:
                        type: object
                        properties:
                          cluster: {type: string}
                          key: {type: string}
                          controller: {type: string}
                          details: {type: array, items: {type: string}}
                    internal:
                      description: Its form is the host's own.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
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
