apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: storedresources.status.delegate.example.com
spec:
  group: status.delegate.example.com
  scope: Namespaced
  names: {kind: StoredResource, plural: storedresources, singular: storedresource}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Objects, type: integer, jsonPath: .status.objects}
        - {name: Sealed, type: boolean, jsonPath: .status.sealed}
        - {name: Held, type: boolean, jsonPath: .status.held}
        - {name: Encryption, type: string, jsonPath: .status.encryption}
        - {name: Unused Keys, type: string, jsonPath: .status.unusedKeys, priority: 1}
        - {name: Message, type: string, jsonPath: .status.message}
      schema:
        openAPIV3Schema:
          description: The state of one resource in a kube-delegate server's database. Only the server writes it.
          type: object
          properties:
            status:
              type: object
              properties:
                phase:
                  description: Blocked, Copying, Draining, Cleaning, Adopted, Releasing or Released, or Served if it was never in etcd.
                  type: string
                objects:
                  description: How many objects the database has. It can be a minute old.
                  type: integer
                sealed:
                  description: Whether kube-apiserver is kept from serving the CRD from etcd.
                  type: boolean
                held:
                  description: Whether requests get 503, because the database may have lost writes.
                  type: boolean
                encryption:
                  description: The key that the objects are encrypted with, and whether older rows are still being written again.
                  type: string
                unusedKeys:
                  description: The encryption keys that no row needs.
                  type: array
                  items: {type: string}
                progress:
                  description: How far the present step has come.
                  type: string
                problem:
                  description: What needs someone's attention.
                  type: string
                message:
                  description: The problem, or else the progress.
                  type: string
