"""`explain`: whether one pod or workload would run, on one node or across a cluster, and what to change."""
