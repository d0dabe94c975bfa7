apiVersion: v2
name: topo-updater
description: Publishes each node's NodeResourceTopology, and advertises mock resources
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
