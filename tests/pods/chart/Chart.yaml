apiVersion: v2
name: widgets
description: A CRD, and an operator that knows nothing of kube-delegate
version: 1.0.0
