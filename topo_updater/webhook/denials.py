"""The texts of our denials, and how to read them back.

The scheduler copies a denial into the waiting pod's PodScheduled condition. So every replica learns from the
pod itself what another has denied, also after a restart.
"""

import re

_NO_ROOM_MARK = "topo-updater:"
_TRIED_AGAIN = "the pod is tried again"
_DENIED_NODE = re.compile(
    r"(?:kubelet on|the zones of|the room on) (\S+)|(\S+) (?:has not shown|is still admit)"
)
_ALIGNED_ELSEWHERE = "Another node would align it"
_ANY_NODE = "(unbound)"
"""No node has such a name. It still tells the replicas that an older scheduler has left the pod asleep."""
_KEPT_ROOM = re.compile(r"It keeps its room on (\S+) meanwhile")
_PUT_OFF = re.compile(r"the preemption on (\S+) is put off")


def no_room(cause: str) -> str:
    """The denial of a binding that kubelet would refuse."""
    return f"{_NO_ROOM_MARK} {cause}"


def lacked_room(message: str) -> bool:
    """Whether a condition's message has a denial for lack of room in the zones."""
    return _NO_ROOM_MARK in message


def node_of_denied_binding(message: str) -> str:
    """The node to which we have denied the pod's last binding, or an empty string."""
    match = _DENIED_NODE.search(message) if lacked_room(message) or _TRIED_AGAIN in message else None
    return (match[1] or match[2]) if match else ""


def better_elsewhere(cause: str) -> str:
    """The denial of a binding that kubelet would split, while another node would align the pod."""
    return f"{cause}. {_ALIGNED_ELSEWHERE}; {_TRIED_AGAIN}"


def was_to_be_split(message: str) -> bool:
    """Whether a condition's message has that denial."""
    return _ALIGNED_ELSEWHERE in message


def no_object_yet(node_name: str) -> str:
    """The denial of a binding to a node whose daemon is starting."""
    return f"{node_name} has not shown its zones yet; {_TRIED_AGAIN}"


def busy(node_name: str) -> str:
    """The denial of a binding that has waited too long for earlier pods."""
    return f"{node_name} is still admitting other pods; {_TRIED_AGAIN}"


def stale(node_name: str) -> str:
    """The denial of a binding to a node whose daemon or kubelet has just gone away."""
    return f"the zones of {node_name} are not known just now; {_TRIED_AGAIN}"


def keeping_room(denial: str, nominated_node: str) -> str:
    """Any denial of a binding clears the pod's nomination. This text takes its place until the next try."""
    return f"{denial}. It keeps its room on {nominated_node} meanwhile" if nominated_node else denial


def node_of_kept_room(message: str) -> str:
    """The node that a pod was nominated for until we denied its binding, or an empty string."""
    match = _KEPT_ROOM.search(message)
    return match[1] if match else ""


def reserved(node_name: str) -> str:
    """The denial of a binding that would take the room of a preemptor or of a steered pod."""
    return f"the room on {node_name} is kept for a nominated pod; {_TRIED_AGAIN}"


def preemption_put_off(node_name: str) -> str:
    """The denial of an eviction."""
    if not node_name:
        return f"the preemption on {_ANY_NODE} is put off, since the victim's binding is still being checked"
    return f"the preemption on {node_name} is put off, since it may not make room in one NUMA zone"


def node_of_put_off_preemption(message: str) -> str:
    """The node on which we have denied the pod's last eviction. Only a scheduler before 1.33 says so."""
    match = _PUT_OFF.search(message)
    return match[1] if match else ""
