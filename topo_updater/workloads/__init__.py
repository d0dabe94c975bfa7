"""Reads the pods that a manifest or a workload stands for, as the API server would create them."""
