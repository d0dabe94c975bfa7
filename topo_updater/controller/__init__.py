"""The cluster-wide part: it keeps Karpenter's NodeOverlays equal to what each pool's nodes have."""
