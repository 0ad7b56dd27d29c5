# The release's name is that of the Deployment and its Service, and NAME below. See docs/guides/helm.md.

# Build ../Containerfile, push it, and name it here.
image: ""

# What to serve. Give at least one of these three.
# The API groups whose installed CRDs are to be taken out of etcd.
adopt: []
# The texts of CRDs that are not installed, under any keys: --set-file crds.widgets=widgets.yaml
crds: {}
# The Token API.
tokens: false

# sqlite, postgres or memory.
store: sqlite
# More than one needs postgres.
replicas: 1
# Of SQLite's volume.
volumeSize: 10Gi
# Of that volume, and of the backups'. The default is the cluster's.
storageClass: ""
# The Secret whose key `url` holds PostgreSQL's URL. The default is NAME-store.
storeSecret: ""
# The Secret whose key `ca.crt` holds the CA of PostgreSQL's certificate.
storeCaSecret: ""
# Encrypt objects as the key config.yaml of the Secret NAME-encryption says.
encrypt: false

backup:
  # Such as "0 3 * * *". With none, no backups are made.
  schedule: ""
  keep: 7
  volumeSize: 50Gi

# Who makes and renews the serving certificate: register, which is the server itself, or cert-manager.
certificate: register

# A ServiceMonitor, and an identity that may read /metrics.
prometheus: false
# With that, a PrometheusRule, and a ConfigMap with the dashboard for Grafana.
alerts: false

resources:
  requests: {cpu: 100m, memory: 1Gi}
# A PriorityClass that exists. The default is one that the chart makes, with the highest value.
priorityClassName: ""
# For a control plane that cannot reach pods.
hostNetwork: false
port: 8443
tolerations: []
affinity: {}
nodeSelector: {}
extraVolumes: []
extraVolumeMounts: []

# Further flags for `serve`, such as --keep-deleted=*=30d.
args: []
