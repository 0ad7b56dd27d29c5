apiVersion: v1
kind: Service
metadata:
  name: kube-delegate
  namespace: kube-delegate
spec:
  ports:
    - name: https
      port: 443
      targetPort: https
