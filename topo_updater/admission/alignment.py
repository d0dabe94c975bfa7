"""What a pod gets on a node under `best-effort`, where kubelet splits a pod that it cannot align.

kubelet merges the same hints there as under `restricted`. So a pod is aligned just where `restricted` would
admit it. It is split if that is not so now, although it would be on the empty node. A pod that the empty node
would not align is neither.
"""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum

from topo_updater.admission.machine_state import MachineState

ALIGNMENT_LABEL = "topo-updater.io/alignment"


class Alignment(StrEnum):
    """What happens to a pod that its node would split."""

    PREFERRED = "preferred"
    """The pod goes to a node that aligns it, and runs split at once if there is none."""
    REQUIRED = "required"
    """The pod is treated as if kubelet would refuse it."""
    NONE = "none"


def alignment_of(default: Alignment, *label_sets: Mapping[str, str]) -> tuple[Alignment, str | None]:
    """Goes by the first set that has our label. A wrong value is returned beside the default."""
    value = next((labels[ALIGNMENT_LABEL] for labels in label_sets if ALIGNMENT_LABEL in labels), default)
    try:
        return Alignment(value), None
    except ValueError:
        return default, value


def refusing_a_split(machine: MachineState) -> MachineState:
    """The machine with a policy that refuses each pod which it would otherwise split."""
    if machine.config.policy != "best-effort":
        return machine
    return replace(machine, config=replace(machine.config, policy="restricted"))
