"""The nodes as they are once they have been drained. A large cluster has few different ones.

A drained node still runs its DaemonSets' pods and its static pods, so "empty" means with those. That an
object is behind the node's pods does not matter here, since only the sizes of the zones are used.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from topo_updater.admission.budget import COUNTING_STEPS, Budget
from topo_updater.admission.decision import MAX_MACHINE_STATES, bounded
from topo_updater.admission.machine_state import MachineState
from topo_updater.admission.node_filters import NodeFilters, Taint
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import Prediction, predict
from topo_updater.admission.repetition import machines_with
from topo_updater.explain.assessment import Assessor, Candidate
from topo_updater.explain.candidate import candidate
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.node import FleetNode
from topo_updater.nodes.packing import Shape
from topo_updater.plan.pods import ClusterPod

INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
_CONDITION_TAINTS = "node.kubernetes.io/"
_RETIRING_TAINTS = ("node.kubernetes.io/unschedulable", "node.kubernetes.io/out-of-service")
"""They have the prefix of a passing condition, but such a node may never take a pod again."""
_ADMITTED = Prediction("admitted")


@dataclass(eq=False)
class NodeKind:
    """The nodes that admit the same pods when they are empty."""

    example: FleetNode
    staying: Sequence[Shape]
    """The pods that no drain removes."""
    _bare: dict[WhatIf, Candidate] = field(default_factory=dict)
    _empty: dict[WhatIf, Candidate] = field(default_factory=dict)
    _predictions: dict[tuple[Shape, WhatIf, bool], Prediction | None] = field(default_factory=dict)

    def bare(self, what_if: WhatIf) -> Candidate:
        """The node with no pod at all."""
        if what_if not in self._bare:
            node = candidate(self.example, what_if)
            self._bare[what_if] = Candidate(node.view.emptied(node.empty_node_slots), node.cards)
        return self._bare[what_if]

    def empty(self, what_if: WhatIf) -> Candidate:
        """The node with only the pods that stay."""
        if what_if not in self._empty:
            bare = self.bare(what_if)
            self._empty[what_if] = replace(bare, view=_with_pods(bare.view, self.staying))
        return self._empty[what_if]

    def node_for(self, pod: ClusterPod, what_if: WhatIf) -> Candidate:
        """The node that a pod finds. One that stays must not be in its own way."""
        return self.bare(what_if) if pod.stays_on_node else self.empty(what_if)

    def predict(self, pod: ClusterPod, what_if: WhatIf) -> Prediction | None:
        """kubelet's decision on the empty node. None if the node lacks a resource altogether."""
        question = (pod.shape, what_if, pod.stays_on_node)
        if question not in self._predictions:
            node = self.node_for(pod, what_if)
            manifest = manifest_of(pod.shape)
            is_lacking = Assessor(manifest).lasting_obstacle(node)
            self._predictions[question] = None if is_lacking else _brief(predict(manifest, node.view))
        return self._predictions[question]


class PlanNode(NamedTuple):
    """One of the selected nodes."""

    published: FleetNode
    kind: NodeKind
    pods: Sequence[ClusterPod]
    """Those that stay come first, and the others in the order of their creation."""

    @property
    def name(self) -> str:
        """The Node's name."""
        return self.published.name

    @property
    def instance_type(self) -> str:
        """Empty for a Node without such a label."""
        labels = self.published.node.labels
        return next((labels[key] for key in INSTANCE_TYPE_LABELS if key in labels), "")

    @property
    def lasting_taints(self) -> list[Taint]:
        """All but those for a passing condition of the node."""
        return [
            taint
            for taint in self.published.node.scheduling_taints
            if taint["key"] in _RETIRING_TAINTS or not taint["key"].startswith(_CONDITION_TAINTS)
        ]

    def passes(self, filters: NodeFilters) -> bool:
        """Whether its labels and its lasting taints let a pod in."""
        is_selected = filters.selects(self.name, self.published.node.labels)
        return is_selected and all(map(filters.tolerates, self.lasting_taints))


def manifest_of(shape: Shape) -> PodManifest:
    """A pod with only these requests. It has no priority, since an empty node has no pod to evict."""
    return PodManifest("Pod", "", shape.requests)


def plan_nodes(fleet_nodes: Iterable[FleetNode], pods: Iterable[ClusterPod]) -> Iterator[PlanNode]:
    """Gives each node its pods and its kind."""
    pods_by_node = defaultdict(list)
    for pod in pods:
        pods_by_node[pod.node].append(pod)
    kinds: dict[Hashable, NodeKind] = {}
    for fleet_node in fleet_nodes:
        on_node = sorted(pods_by_node[fleet_node.name], key=lambda pod: (not pod.stays_on_node, pod.created))
        staying = sorted((pod.shape for pod in on_node if pod.stays_on_node), key=lambda shape: shape.key)
        drained = _drained(fleet_node)
        key = (
            candidate(drained).empty_node_key,
            tuple((name, *share.sizes) for name, share in fleet_node.cards.items()),
            tuple(shape.key for shape in staying),
        )
        if key not in kinds:
            kinds[key] = NodeKind(drained, staying)
        yield PlanNode(fleet_node, kinds[key], on_node)


def _drained(fleet_node: FleetNode) -> FleetNode:
    """The node without what marks its object as behind its pods."""
    published = fleet_node.published
    if published:
        published = published.with_topology(replace(published.topology, requested={}))
    return replace(fleet_node, node=replace(fleet_node.node, is_down=False), published=published)


def _brief(prediction: Prediction) -> Prediction:
    """Without the placements, since many thousands are kept."""
    return _ADMITTED if prediction.verdict == "admitted" else prediction


def _with_pods(bare: NodeView, shapes: Sequence[Shape]) -> NodeView:
    """The view of a node without pods, once kubelet has admitted these."""
    requested = Counter[str]()
    for shape in shapes:
        requested.update(shape.total)
    aligned = [shape.requests for shape in shapes if shape.may_be_aligned]
    held = {name for requests in aligned for name in requests.total()}

    def after_admission(wanted: Set[str]) -> Iterator[MachineState]:
        for machine in bare.machines(wanted | held):
            yield from machines_with(machine, aligned, Budget(COUNTING_STEPS))

    @cache
    def machines(wanted: frozenset[str]) -> list[MachineState]:
        return bounded(after_admission(wanted), MAX_MACHINE_STATES)

    return replace(bare, machines=lambda wanted: machines(frozenset(wanted)), requested=requested)
