"""`plan`: which way to align a cluster's pods, and what would break if kubelet had other policies.

`pods` reads what the cluster runs, and `nodes` sorts the nodes into kinds that are equal once they are
drained. `ways`, `never_fit`, `split`, `stranding` and `instance_types` each answer one question, and `report`
asks them all. `replay` makes the estimates for `ways`.
"""
