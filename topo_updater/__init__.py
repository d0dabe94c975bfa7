"""A Kubernetes node agent. Its public interface is the command line; no module here is public."""

__version__ = "0.3.0"
