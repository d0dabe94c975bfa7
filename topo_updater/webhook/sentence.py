"""Says in one sentence which zone lacks what. Its reader is the pod's owner, so it names no other pod."""

from topo_updater.admission.alignment import ALIGNMENT_LABEL, Alignment
from topo_updater.admission.causes import cause_of, short_resources, unequal_widths
from topo_updater.admission.decision import Rejection
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.admission.node_view import NO_USAGE
from topo_updater.parsing.text import printable, quoted
from topo_updater.topology.requests import PodRequests
from topo_updater.topology.usage import amount_text, zone_name
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.node_totals import NodeTotals

_MAX_SHORTAGES = 8
_MAX_LENGTH = 800


def why_refused(state: NodeState, requests: PodRequests, rejection: Rejection) -> str:
    """Says why kubelet would refuse or split the pod, without a full stop."""
    machine = state.machines(requests.total())[0]
    shortages = list(short_resources(rejection, machine, NO_USAGE))
    lacks = []
    for shortage in shortages[:_MAX_SHORTAGES]:
        place = "the node" if shortage.zone is None else f"zone {zone_name(shortage.zone)}"
        free = amount_text(shortage.resource, shortage.free)
        wanted = amount_text(shortage.resource, shortage.wanted)
        lacks.append(f"{place} has {free} of the {wanted} {shortage.resource}")
    details = f" ({', '.join(lacks)})" if lacks and not unequal_widths(rejection, machine) else ""
    cause = cause_of(rejection, requests, machine, shortages)
    first_sentence, full_stop, advice = cause.partition(". ")
    fate = "split the pod over its zones" if state.is_split(rejection) else "refuse the pod"
    text = f"kubelet on {state.name} would {fate}, because {first_sentence}{details}{full_stop}{advice}"
    return printable(text, _MAX_LENGTH)


def why_shelved(useless_node: NodeTotals) -> str:
    """The cause and the way out, for a pod that a new node can never take."""
    instance_type = useless_node.node.labels.get("node.kubernetes.io/instance-type")
    of_type = f" of the type {instance_type}" if instance_type else ""
    return (
        f"The pod fits the totals of the new node {useless_node.name}{of_type}, but not its NUMA zones, even "
        "when it is empty. So that no autoscaler launches more such nodes, the pod waits until some node has "
        "room. Make the pod smaller, or give it a nodeSelector for a type with larger zones or for a pool "
        "with another topology policy. If you change the pool instead, create the pod anew."
    )


def why_not_labelled(node: NodeTotals, cause: str) -> str:
    """The cause and the way out, for a pod that the scheduler keeps choosing a node without room for."""
    return (
        f"No NUMA zone of {node.name} has room for the pod, and topo-updater cannot label the pods in its "
        f"way ({cause}). The pod starts when some node has room, but no autoscaler launches one for it. "
        f"Ask an administrator to allow the labels that start with {BLOCKS_PREFIX} on running pods."
    )


def why_it_runs_split(cause: str, obstacle: str) -> str:
    """The Event for a pod that only prefers alignment."""
    return (
        f"{cause}. The pod runs there all the same, since {obstacle}. To make such a pod wait for aligned "
        f"room, give it the label {ALIGNMENT_LABEL}: required."
    )


def why_label_is_wrong(value: str, default: Alignment) -> str:
    """The Event for a wrong value of the label, on the pod or on its namespace."""
    return (
        f"The label {ALIGNMENT_LABEL} of the pod or its namespace has the value {quoted(value)}, so the "
        f"default {default} is used. Write preferred, required or none."
    )
