# Whether Widgets have a colour. Turning it on changes the CRD, as a new version of a chart would.
colour: false
# The image, and a folder on the node that holds kopf.
image: ""
pythonPath: ""
# The webhook's, in PEM.
tls: {ca: "", cert: "", key: ""}
