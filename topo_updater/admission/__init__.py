"""Pure: a model of how kubelet admits a pod, for foretelling its verdict."""
