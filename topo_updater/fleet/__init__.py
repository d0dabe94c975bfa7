"""The nodes as the cluster sees them. The webhook, `explain`, `nodes` and `plan` share these answers."""
