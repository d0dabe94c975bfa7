"""What a RuntimeClass adds to a pod. It follows the API server's admission plugin of that name."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from topo_updater.parsing.model import ForeignModel


class _Overhead(ForeignModel):
    """What the runtime itself takes for each pod."""

    pod_fixed: Mapping[str, Any] = Field(default_factory=dict)


class _Scheduling(ForeignModel):
    """The nodes that have the runtime."""

    node_selector: Mapping[str, Any] = Field(default_factory=dict)
    tolerations: tuple[Any, ...] = ()


class RuntimeClass(ForeignModel):
    """The fields of a RuntimeClass that admission depends on."""

    overhead: _Overhead = Field(default_factory=_Overhead)
    scheduling: _Scheduling = Field(default_factory=_Scheduling)

    def applied_to(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """The PodSpec, which must have been checked, as the API server would store it."""
        return {
            **spec,
            "overhead": dict(self.overhead.pod_fixed),
            "nodeSelector": {**(spec.get("nodeSelector") or {}), **self.scheduling.node_selector},
            "tolerations": [*(spec.get("tolerations") or ()), *self.scheduling.tolerations],
        }
