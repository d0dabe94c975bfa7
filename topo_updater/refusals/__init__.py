"""The daemon's Events and metrics on the pods that kubelet has refused."""
