apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.oarlock.dev
spec:
  group: oarlock.dev
  scope: Namespaced
  names:
    kind: MemberCluster
    plural: memberclusters
    singular: membercluster
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: boolean, jsonPath: .status.ready}
        - {name: Reason, type: string, jsonPath: .status.reason}
        - {name: Version, type: string, jsonPath: .status.kubernetesVersion}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message, priority: 1}
      schema:
        openAPIV3Schema:
          description: A cluster that Oarlock connects to. Plugins select it by its labels.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [secretRef]
              properties:
                secretRef:
                  description: The Secret that holds the member's kubeconfig.
                  type: object
                  required: [name]
                  properties:
                    namespace:
                      description: By default, this object's namespace.
                      type: string
                    name:
                      type: string
                      minLength: 1
                    key:
                      type: string
                      default: kubeconfig
            status:
              type: object
              properties:
                ready:
                  description: Whether the member's API server answers.
                  type: boolean
                reason: {type: string}
                message: {type: string}
                kubernetesVersion: {type: string}
