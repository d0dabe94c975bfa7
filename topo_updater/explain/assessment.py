"""Whether a pod would run on a node: kubelet's decision, and the scheduler's, with slots and HAMi's cards.

A pod runs only if the scheduler binds it and kubelet then admits it. kubelet's decision comes from the model
in `admission/`, and is called the prediction. A reason for which the scheduler would not bind the pod is
called an obstacle. There are two kinds:

- A lasting obstacle stays even if every other pod ends. The pod does not select the node, or the node lacks
  a resource altogether, or it has no card that is large enough.
- A present obstacle may go away. It is a taint, or the other pods have taken too much of the allocatable.
  Or the pod requires alignment and kubelet would split it, so that the webhook denies the binding.

For a pod that would not run, the user needs to know whether waiting can help. So the model is asked again,
about the same node without any pod. For a pod that would run, the replicas that fit are counted.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from topo_updater.admission.alignment_prediction import (
    AlignmentPrediction,
    aligns_when_empty,
    needing_alignment,
    predict_alignment,
)
from topo_updater.admission.headroom import headrooms
from topo_updater.admission.node_filters import Taint
from topo_updater.admission.node_view import NodeView
from topo_updater.admission.pod_spec import CRITICAL_PRIORITY, PodManifest
from topo_updater.admission.prediction import Prediction, predict, served_by_dra
from topo_updater.admission.totals import InsufficientResource, insufficient_resources
from topo_updater.explain.advice import Choice, advise
from topo_updater.explain.wish import NO_WISH, Wish
from topo_updater.mock.hami.card_room import CardRoom, room_on_cards
from topo_updater.mock.hami.card_shares import CardShares, why_no_card
from topo_updater.parsing.text import quoted, some
from topo_updater.topology.requests import PodRequests

_CARDS_MAY_BE_FULL = "kubelet would admit it, but only HAMi's scheduler knows whether its cards have room"
_WOULD_BE_SPLIT = "it requires alignment, so the webhook keeps it off a node that would split it"


@dataclass(frozen=True)
class Candidate:
    """A node, with what the scheduler knows of it besides amounts."""

    view: NodeView
    cards: Mapping[str, CardShares] = field(default_factory=dict)
    empty_node_slots: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] | None = None
    """None where the labels and the taints were not read."""
    taints: Sequence[Taint] = ()
    empty_node_key: Hashable = None
    """It is equal for nodes that are the same when they are empty. With None, the node shares no answer."""
    labelled_pods: Sequence[tuple[str, str]] = ()
    """Each label of ours on the node's pods, with the pod."""
    labels_of_daemon: Set[str] = frozenset()
    """The webhook closes a node through our own daemon's pod, which is in nobody's way."""

    def blocking_pods(self, manifest: PodManifest) -> list[str]:
        """The pods whose label keeps a pod with the webhook's term off this node."""
        if not self.labelled_pods or manifest.skips_scheduler:
            return []
        avoided = manifest.filters.blocking_labels()
        return [pod for label, pod in self.labelled_pods if label in avoided]

    def is_closed_to(self, manifest: PodManifest) -> bool:
        """Whether the label on our daemon's pod keeps a pod with the webhook's term off this node."""
        if not self.labels_of_daemon or manifest.skips_scheduler:
            return False
        return not self.labels_of_daemon.isdisjoint(manifest.filters.blocking_labels())

    def pods_that_fit(self, requests: PodRequests, most: int | None) -> int | None:
        """How many such pods kubelet admits in a row. It leaves out the shares that only HAMi counts."""
        counted_only_by_hami = self.cards.keys() - (self.view.allocatable or {}).keys()
        (headroom,) = headrooms([requests.without_resources(counted_only_by_hami)], self.view, most=most)
        return headroom.pods


@dataclass(frozen=True)
class Assessment:
    """All that `explain` says about one pod on one node."""

    prediction: Prediction
    schedulable: bool | None
    """Whether the scheduler would bind it here, and kubelet would then admit it."""
    obstacle: str = ""
    """Why the scheduler would not."""
    fits_when_empty: bool | None = None
    advice: Sequence[Choice] = ()
    """What would fit now. If the pod does not fit even the empty node, what would fit that."""
    replicas_that_fit: int | None = None
    alignment: AlignmentPrediction | None = None

    @property
    def short(self) -> Sequence[InsufficientResource]:
        """What the node lacks for the pod to run. A split counts only where it keeps the pod off."""
        if self.alignment and self.obstacle == _WOULD_BE_SPLIT:
            return self.alignment.as_refusal.short
        return () if self.prediction.widths else self.prediction.short


def untolerated_taints(manifest: PodManifest, taints: Iterable[Taint]) -> set[str]:
    """The keys of those that keep the pod off their node. kubelet itself heeds only NoExecute."""
    if manifest.skips_scheduler:
        taints = [taint for taint in taints if taint.get("effect") == "NoExecute"]
    return {taint["key"] for taint in taints if not manifest.filters.tolerates(taint)}


class _EmptyNodeAnswer(NamedTuple):
    """How a pod would fare on a node that runs no other pod."""

    fits: bool | None
    advice: Sequence[Choice] = ()
    """Only for a pod that does not fit."""


@dataclass
class Assessor:
    """Assesses one pod on any number of nodes, and remembers answers that serve for several of them."""

    manifest: PodManifest
    for_summary: bool = False
    """Saves the work that a summary of many nodes does not show.

    Once all replicas have a place, each further node counts as room for a single replica. And of the nodes
    that refuse the pod for the same cause, only the first for which there is advice gets it.
    """
    wish: Wish = NO_WISH
    _replicas_placed: int = 0
    _alignable: dict[Hashable, bool] = field(default_factory=dict)
    _advised_causes: set[Hashable] = field(default_factory=set)
    _empty_node_answers: dict[Hashable, _EmptyNodeAnswer] = field(default_factory=dict)

    def assess(self, node: Candidate) -> Assessment:
        """The verdicts for now and for the empty node, and how many replicas fit."""
        prediction = predict(self.manifest, node.view)
        if obstacle := self.lasting_obstacle(node):
            return Assessment(
                prediction, schedulable=False, obstacle=obstacle, fits_when_empty=False, replicas_that_fit=0
            )
        alignment = predict_alignment(self.manifest, node.view, prediction)
        return replace(self._assess_open_node(node, prediction, alignment), alignment=alignment)

    def as_judged_on(self, node: Candidate) -> PodManifest:
        """The pod as the webhook asks the model about it. It is unchanged where it can never be aligned."""
        if not self.wish.is_required:
            return self.manifest
        key = node.empty_node_key
        if key is None or key not in self._alignable:
            self._alignable[key] = aligns_when_empty(self.manifest, node.view)
        return needing_alignment(self.manifest) if self._alignable[key] else self.manifest

    def _assess_open_node(
        self, node: Candidate, prediction: Prediction, alignment: AlignmentPrediction | None
    ) -> Assessment:
        required = alignment if self.wish.is_required else None
        if required and required.verdict == "split" and not untolerated_taints(self.manifest, node.taints):
            misfit = self._assess_misfit(node, required.as_refusal, obstacle="")
            return replace(misfit, prediction=prediction, obstacle=_WOULD_BE_SPLIT)
        obstacle = self._present_obstacle(node, prediction)
        if obstacle or prediction.verdict == "refused":
            return self._assess_misfit(node, prediction, obstacle)
        if prediction.verdict == "unknown":
            return Assessment(prediction, schedulable=None)
        if required and required.verdict == "unknown":
            cause = "kubelet would admit it, but it requires alignment, and may be split"
            return Assessment(replace(prediction, verdict="unknown", cause=cause), schedulable=None)
        on_cards = self._room_on_cards(node)
        if on_cards and not on_cards.pods:
            return Assessment(
                replace(prediction, verdict="unknown", cause=_CARDS_MAY_BE_FULL), schedulable=None
            )
        replicas = self._count_replicas(node, on_cards)
        self._replicas_placed += replicas or 0
        return Assessment(prediction, schedulable=True, fits_when_empty=True, replicas_that_fit=replicas)

    def is_schedulable(self, node: Candidate) -> bool:
        """Whether the first replica is certain to run now. It spares the rest of the assessment."""
        prediction = predict(self.as_judged_on(node), node.view)
        if prediction.verdict != "admitted":
            return False
        if self.lasting_obstacle(node) or self._present_obstacle(node, prediction):
            return False
        on_cards = self._room_on_cards(node)
        return not on_cards or on_cards.pods > 0

    def lasting_obstacle(self, node: Candidate) -> str:
        """Why the scheduler would not bind the pod here even if every other pod ended."""
        manifest = self.manifest
        if node.labels is not None:
            if manifest.skips_scheduler and manifest.node_name != node.view.name:
                return f"its nodeName is {quoted(manifest.node_name)}"
            if not manifest.filters.selects(node.view.name, node.labels):
                return "its nodeSelector or node affinity does not select the node"
        if lacking := self._lacking_resources(node):
            return f"the node has no {some(lacking)}"
        return why_no_card(manifest.requests, node.cards)

    def _lacking_resources(self, node: Candidate) -> list[str]:
        """The extended resources that the pod asks for, and that the node is certain not to have."""
        view = node.view
        requests = self.manifest.requests
        if view.allocatable is None or not view.dra.is_complete:
            return []
        asked = requests.without(served_by_dra(requests, view) | self.manifest.served_by_dra).total()
        absent = view.absent_resources(asked) - node.cards.keys()  # HAMi counts those itself
        return [resource for resource in absent if resource not in view.plugin_resources]

    def _present_obstacle(self, node: Candidate, prediction: Prediction) -> str:
        """Why the scheduler would not bind the pod here now."""
        manifest = self.manifest
        if taint_keys := some(untolerated_taints(manifest, node.taints)):
            return f"it does not tolerate the taint {taint_keys}"
        if prediction.verdict != "refused" and (blocking := some(node.blocking_pods(manifest))):
            return f"its term keeps it away from {blocking}, which the webhook has labelled as blocking"
        if prediction.verdict != "refused" and node.is_closed_to(manifest):
            return "the webhook keeps the node closed to pods of its shape"
        # Any other verdict has a cause of its own, and room is made for a critical pod by evicting others.
        if prediction.verdict != "admitted" or manifest.priority >= CRITICAL_PRIORITY:
            return ""
        # Unlike kubelet, the scheduler checks devices against the Node's allocatable too.
        requests = manifest.requests.without(manifest.served_by_dra)
        shortages = insufficient_resources(requests, node.view, node.view.pods, with_devices=True)
        if resources := some(shortage.resource for shortage in shortages):
            return f"the Node's allocatable has too little {resources}"
        return ""

    def _assess_misfit(self, node: Candidate, prediction: Prediction, obstacle: str) -> Assessment:
        """For a pod that would not run now: whether it would on the empty node, and what to ask for."""
        fits_when_empty, advice = self._on_empty_node(node)
        if fits_when_empty and not obstacle:
            advice = self._advice_for_now(node, prediction)
        return Assessment(
            prediction,
            schedulable=False,
            obstacle=obstacle,
            fits_when_empty=fits_when_empty,
            advice=advice,
            replicas_that_fit=0,
        )

    def _advice_for_now(self, node: Candidate, refusal: Prediction) -> list[Choice]:
        cause = (refusal.cause, frozenset(shortage.resource for shortage in refusal.short))
        if cause in self._advised_causes:
            return []
        advice = advise(self.as_judged_on(node), node.view, refusal, is_empty=False)
        if advice and self.for_summary:
            self._advised_causes.add(cause)
        return advice

    def _on_empty_node(self, node: Candidate) -> _EmptyNodeAnswer:
        """Asks the model once for each kind of node, since a large cluster has few kinds."""
        key = node.empty_node_key
        if key is None:
            return self._predict_on_empty_node(node)
        if key not in self._empty_node_answers:
            self._empty_node_answers[key] = self._predict_on_empty_node(node)
        return self._empty_node_answers[key]

    def _predict_on_empty_node(self, node: Candidate) -> _EmptyNodeAnswer:
        empty_node = node.view.emptied(node.empty_node_slots)
        # The priority is left out, since an empty node has no pod to evict.
        prediction = predict(replace(self.manifest, priority=0), empty_node)
        if prediction.verdict == "admitted":
            return _EmptyNodeAnswer(fits=True)
        if prediction.verdict == "refused":
            advice = advise(self.manifest, empty_node, prediction, is_empty=True)
            return _EmptyNodeAnswer(fits=False, advice=advice)
        return _EmptyNodeAnswer(fits=None)

    def _room_on_cards(self, node: Candidate) -> CardRoom | None:
        if not node.cards:
            return None
        view = node.view
        others = [pod.requests for pod in view.pods]
        return room_on_cards(self.manifest.requests, node.cards, others, view.requested or {})

    def _count_replicas(self, node: Candidate, on_cards: CardRoom | None) -> int | None:
        """How many replicas fit a node that is known to admit the first. None if that cannot be told."""
        replicas = self.manifest.replicas
        if replicas <= 1:
            return replicas
        if self.for_summary and self._replicas_placed >= replicas:
            return 1
        if on_cards and not on_cards.is_counted:
            return None
        most = min(replicas, on_cards.pods) if on_cards else replicas
        pods = node.pods_that_fit(self.as_judged_on(node).requests, most)
        return None if pods is None else max(1, pods)
