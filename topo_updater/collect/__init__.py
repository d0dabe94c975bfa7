"""Reads the host, kubelet and the cluster into immutable values, for the agent and the commands alike."""
