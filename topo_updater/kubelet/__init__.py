"""The edge towards kubelet: its sockets, its state files and its configuration."""
