"""The edge towards the API server, and the only importer of the Kubernetes client."""
