apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: delegate.kube-delegate.kube-delegate
value: 1000000000
description: While this server is down, no namespace finishes deleting.
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: kube-delegate
  namespace: kube-delegate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-delegate
  namespace: kube-delegate
spec:
  # One process at a time can use a SQLite file.
  replicas: 1
  strategy:
    type: Recreate
  template:
    spec:
      serviceAccountName: kube-delegate
      priorityClassName: delegate.kube-delegate.kube-delegate
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: kube-delegate
          args:
            - serve
            - --secure-port=8443
            - --shutdown-delay-duration=5s
            - --service-name=kube-delegate
            - --service-namespace=kube-delegate
            - --tls-cert-file=/etc/kube-delegate/tls/tls.crt
            - --tls-private-key-file=/etc/kube-delegate/tls/tls.key
            - --store=sqlite:/var/lib/kube-delegate/store.db
            - --tokens=true
          ports:
            - name: https
              containerPort: 8443
          startupProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 2
            failureThreshold: 300
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
            periodSeconds: 10
            failureThreshold: 6
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            periodSeconds: 2
            failureThreshold: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/kube-delegate/tls}
            - {name: data, mountPath: /var/lib/kube-delegate}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: tls
          secret:
            secretName: kube-delegate-tls
        - name: data
          persistentVolumeClaim:
            claimName: kube-delegate
