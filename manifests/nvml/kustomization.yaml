# Generated from manifests/chart by `make generate`.
resources: [../crd, topo-updater.yaml]
