"""The check of a node that Karpenter has launched."""

from collections.abc import Iterator

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.objects import ApiNode
from topo_updater.doctor.context import CheckContext
from topo_updater.doctor.results import Fault, SkippedError
from topo_updater.karpenter.initialization import INITIALIZED_LABEL, NodeClaim, obstacles
from topo_updater.karpenter.objects import read_node_claim
from topo_updater.karpenter.overlay import POOL_LABEL
from topo_updater.parsing.text import some


def initialization(context: CheckContext) -> Iterator[Fault]:
    """What keeps Karpenter from calling the node initialized.

    Karpenter compares the Node with its NodeClaim. If the claim cannot be read, the conditions that need only
    the Node are still checked, and a further fault says what could not be.
    """
    node = context.node()
    if POOL_LABEL not in node.labels and not node.claim:
        raise SkippedError("Karpenter does not manage this node")
    if node.labels.get(INITIALIZED_LABEL) == "true":
        return

    claim, why_unread = _read_claim(context, node)
    unmet = list(obstacles(node.is_ready, node.taints, node.allocatable, claim, context.snapshot.dra.drivers))
    for message, fix in unmet:
        yield Fault(message, fix)
    if why_unread:
        taint_keys = some(taint.get("key", "") for taint in node.taints) or "none"
        yield Fault(
            f"the node is not initialized, and {why_unread}; its taints: {taint_keys}",
            "Grant get on nodeclaims, or compare the claim's requests and startupTaints with the Node",
        )
    elif not unmet:
        yield Fault("the node is not initialized, though it meets each condition", "See Karpenter's log")


def _read_claim(context: CheckContext, node: ApiNode) -> tuple[NodeClaim, str]:
    """The node's claim and an empty string, or else an assumed claim and why the real claim is not known."""
    if not node.claim:
        return _assumed_claim(context, node), "no NodeClaim owns the Node"
    try:
        return read_node_claim(context.api().client, node.claim), ""
    except ApiError as error:
        return _assumed_claim(context, node), f"its NodeClaim was not read ({error})"


def _assumed_claim(context: CheckContext, node: ApiNode) -> NodeClaim:
    """A claim that is registered, asks for nothing, and has no startup taint but ours."""
    startup_taints = []
    if config := context.config.mock.startup_taint:
        startup_taints = [taint for taint in node.taints if taint.get("key") == config.key]
    return NodeClaim(registered=True, startup_taints=startup_taints, requests={})
