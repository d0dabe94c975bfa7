"""Pure: NodeOverlays, which make Karpenter launch a node, and its conditions for initializing one."""
