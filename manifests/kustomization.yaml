# Generated from manifests/chart by `make generate`.
resources: [default]
