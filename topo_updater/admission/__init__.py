"""A pure model of how kubelet admits a pod, which predicts its decision."""
