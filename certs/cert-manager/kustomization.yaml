# apiservice/, with a certificate that cert-manager makes and renews.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../apiservice
  - certificates.yaml
patches:
  - target:
      kind: APIService
    patch: |
      - op: add
        path: /metadata/annotations
        value:
          cert-manager.io/inject-ca-from: kube-delegate/kube-delegate
