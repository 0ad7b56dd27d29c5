apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: machines.machines.example.com
spec:
  group: machines.example.com
  scope: Namespaced
  names: {kind: Machine, plural: machines, singular: machine}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Running, type: boolean, jsonPath: .spec.running}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                running: {type: boolean, default: false}
