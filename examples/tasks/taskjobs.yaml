apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: taskjobs.jobs.example.com
spec:
  group: jobs.example.com
  scope: Namespaced
  names: {kind: TaskJob, plural: taskjobs, singular: taskjob}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              properties:
                template:
                  description: The template of each task's Pod. It is checked when a task is created.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                substitutions:
                  description: Values for the template's variables.
                  type: object
                  additionalProperties: {type: string}
