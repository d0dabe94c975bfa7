"""The texts of our denials, and how to read them back.

The scheduler copies a denial into the waiting pod's PodScheduled condition. So every replica learns from the
pod itself what another has denied, also after a restart.
"""

import re

_NO_ROOM_MARK = "topo-updater:"
_KEPT_ROOM = re.compile(r"the pod keeps its room on (\S+) and")
_PUT_OFF = re.compile(r"the preemption on (\S+) is put off")


def no_room(cause: str) -> str:
    """The denial of a binding that kubelet would refuse."""
    return f"{_NO_ROOM_MARK} {cause}"


def lacked_room(message: str) -> bool:
    """Whether a condition's message has a denial for lack of room in the zones."""
    return _NO_ROOM_MARK in message


def no_object_yet(node_name: str) -> str:
    """The denial of a binding to a node whose daemon is starting."""
    return f"{node_name} has not shown its zones yet; the pod is tried again"


def busy(node_name: str, *, is_nominated: bool) -> str:
    """The denial of a binding that has waited too long for earlier pods."""
    return f"{node_name} is still admitting other pods; {_next_try(node_name, is_nominated)}"


def stale(node_name: str, *, is_nominated: bool) -> str:
    """The denial of a binding to a node whose daemon or kubelet has just gone away."""
    return f"the zones of {node_name} are not known just now; {_next_try(node_name, is_nominated)}"


def _next_try(node_name: str, is_nominated: bool) -> str:
    kept = f"keeps its room on {node_name} and " if is_nominated else ""
    return f"the pod {kept}is tried again"


def node_of_kept_room(message: str) -> str:
    """The node that a pod was nominated for until we denied it as busy, which clears a nomination."""
    match = _KEPT_ROOM.search(message)
    return match[1] if match else ""


def reserved(node_name: str) -> str:
    """The denial of a binding that would take a preemptor's room."""
    return f"the room on {node_name} is kept for a nominated pod; the pod is tried again"


def preemption_put_off(node_name: str) -> str:
    """The denial of an eviction."""
    return f"the preemption on {node_name} is put off, since it may not make room in one NUMA zone"


def node_of_put_off_preemption(message: str) -> str:
    """The node on which we have denied the pod's last eviction. Only a scheduler before 1.33 says so."""
    match = _PUT_OFF.search(message)
    return match[1] if match else ""
