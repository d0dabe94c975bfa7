"""Whether waiting can help a pod, in words for its owner, who may not read the nodes."""

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import predict
from topo_updater.cluster.events import NEVER, NOT_NOW
from topo_updater.explain.advice import advise
from topo_updater.explain.candidate import candidate
from topo_updater.fleet.node import FleetNode
from topo_updater.parsing.text import printable
from topo_updater.webhook.state.index import ClusterIndex
from topo_updater.webhook.state.node_entry import Reading
from topo_updater.webhook.state.node_state import NodeState
from topo_updater.webhook.state.pod import WatchedPod
from topo_updater.webhook.steering.blockers import never_takes
from topo_updater.webhook.steering.node_search import NodeSearch

_MAX_FIX = 240
_PASSING_TAINTS = "node.kubernetes.io/"
"""A cordon and the conditions of a node have taints with this prefix."""


class Outlook:
    """It belongs to one reconciler, which calls `begin_pass` before its questions."""

    def __init__(self, index: ClusterIndex) -> None:
        self._possible_nodes = NodeSearch(index, _may_take_when_empty)

    def begin_pass(self) -> None:
        """Takes note of the nodes that have changed."""
        self._possible_nodes.begin_pass()

    def of(self, pod: WatchedPod, refusing: NodeState) -> str:
        """Whole sentences, or an empty string if only nodes whose zones are not known may take the pod."""
        is_known = True
        for node in self._possible_nodes.find(pod):
            if isinstance(node, NodeState):
                return NOT_NOW
            is_known = False
        if not is_known:
            return ""
        fixes = printable(", or ".join(_fixes(pod, refusing)), _MAX_FIX)
        return f"{NEVER} Fix: {fixes}." if fixes else NEVER


def _may_take_when_empty(reading: Reading, pod: WatchedPod) -> bool:
    node = reading.totals
    assert node
    assert pod.waiting
    filters = pod.waiting.filters
    lasting_taints = (taint for taint in node.node.taints if not taint["key"].startswith(_PASSING_TAINTS))
    if not (filters.selects(node.name, node.node.labels) and all(map(filters.tolerates, lasting_taints))):
        return False
    if not node.allocatable_takes(pod.requests):
        return False
    state = reading.state
    return state is None or not (never_takes(state, pod.shape) and state.refuses_when_empty(pod.shape))


def _fixes(pod: WatchedPod, state: NodeState) -> list[str]:
    """What the owner can change so that this node, once empty, admits the pod."""
    view = candidate(FleetNode(state.name, state.node, {}, state.published)).view.emptied({})
    manifest = PodManifest("Pod", pod.name, pod.requests)
    refusal = predict(manifest, view)
    if refusal.verdict != "refused":
        return []
    return [choice.as_fix for choice in advise(manifest, view, refusal, is_empty=True)]
