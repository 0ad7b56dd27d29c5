# A long-lived CA signs the serving certificate, so that a renewal leaves caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: kube-delegate-root
  namespace: kube-delegate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kube-delegate-ca
  namespace: kube-delegate
spec:
  isCA: true
  commonName: kube-delegate-ca
  duration: 87600h
  privateKey:
    rotationPolicy: Never
  secretName: kube-delegate-ca
  issuerRef:
    name: kube-delegate-root
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: kube-delegate-ca
  namespace: kube-delegate
spec:
  ca:
    secretName: kube-delegate-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kube-delegate
  namespace: kube-delegate
spec:
  dnsNames: [kube-delegate.kube-delegate.svc]
  secretName: kube-delegate-tls
  issuerRef:
    name: kube-delegate-ca
