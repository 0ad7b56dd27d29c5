# The Token API on SQLite. It needs a serving certificate: see ../certs.
# For other resources, `kube-delegate manifests` prints the equivalent.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - service.yaml
  - deployment.yaml
  - apiservice.yaml
labels:
  - pairs:
      app.kubernetes.io/name: kube-delegate
    includeSelectors: true
images:
  # Build ../Containerfile, push it, and name it here.
  - name: kube-delegate
    newName: kube-delegate
    newTag: latest
