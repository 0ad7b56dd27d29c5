apiVersion: v2
name: kube-delegate
description: Serves CRDs from SQLite or PostgreSQL, as an aggregated API server
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
