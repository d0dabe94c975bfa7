"""`plan`: what would break if kubelet had other policies.

`pods` reads what the cluster runs, and `nodes` sorts the nodes into kinds that are equal once they are
drained. `never_fit`, `split`, `stranding` and `instance_types` each answer one question, and `report` asks
them all.
"""
