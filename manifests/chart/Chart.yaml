apiVersion: v2
name: topo-updater
description: Publishes each node's NodeResourceTopology, and advertises mock resources
# `make generate` takes these two from the package.
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.30.0-0"
