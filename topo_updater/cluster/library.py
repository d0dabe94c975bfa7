"""The parts of the Kubernetes client that we use.

Three of its packages import all their modules, and with them OAuth, WebSocket and a second HTTP library. That
takes 8 MiB on every node. So those packages are entered without running their `__init__`.
"""

import sys
from importlib import import_module, util
from typing import Any

for _package in ("kubernetes", "kubernetes.config", "kubernetes.utils"):
    if _package not in sys.modules and (_spec := util.find_spec(_package)):
        sys.modules[_package] = util.module_from_spec(_spec)

from kubernetes import client  # noqa: E402
from kubernetes.config import incluster_config  # noqa: E402

__all__ = ["client", "incluster_config", "kube_config"]


def kube_config() -> Any:
    """The module that reads kubeconfig files. A pod does not need it."""
    return import_module("kubernetes.config.kube_config")
