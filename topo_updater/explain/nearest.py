"""For a pod that fits no node now: the nodes that lack least, and the pods that are in its way there.

A node's distance is what its best zone and its totals lack, each as a fraction of the request.
"""

import math
from bisect import insort
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from topo_updater.admission.alignment_prediction import needing_alignment
from topo_updater.admission.prediction import predict
from topo_updater.admission.shape import Shape
from topo_updater.admission.totals import insufficient_resources
from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.assessment import Assessor, Candidate, untolerated_taints
from topo_updater.explain.candidate import candidate
from topo_updater.explain.occupancy import without_pods
from topo_updater.explain.outputs import NearNodeV1, PodV1, ShortV1
from topo_updater.explain.report import shortage_report
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.budgets import DisruptionBudgets
from topo_updater.fleet.holders import holdings_by_uid
from topo_updater.fleet.in_the_way import Question, pods_in_the_way
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.pod import repel_each_other

_NODES_SEARCHED = 25
_NODES_SHOWN = 3


class _Ranked(NamedTuple):
    """A node that would take the pod if it were empty."""

    distance: float
    node: FleetNode
    short: list[ShortV1]


class NearestNodes:
    """Is shown each node in turn, and keeps the nearest few."""

    def __init__(self, assessor: Assessor, stored: ApiPod, what_if: WhatIf) -> None:
        """`stored` is the assessor's pod."""
        self.stored = stored
        self.assessor = assessor
        self._manifest = assessor.manifest
        self._what_if = what_if
        self._ranked: list[_Ranked] = []
        self._fits_somewhere = False
        self.seen: dict[str, FleetNode] = {}
        """All nodes, by name."""

    @property
    def nodes(self) -> list[FleetNode]:
        """Those whose pods `report` needs. There are none for a pod that fits some node."""
        return [] if self._fits_somewhere else [ranked.node for ranked in self._ranked]

    def consider(self, fleet_node: FleetNode, node: Candidate, there: PodV1) -> None:
        """Takes a node, with the prediction for the pod on it."""
        self.seen[fleet_node.name] = fleet_node
        if there["schedulable"]:
            self._fits_somewhere = True
        waiting_helps = there["fitsEmptyNode"] and not untolerated_taints(self._manifest, node.taints)
        if self._fits_somewhere or not waiting_helps:
            return
        short = self._shortages(node, there["short"])
        insort(self._ranked, _Ranked(_distance(short), fleet_node, short), key=lambda ranked: ranked.distance)
        del self._ranked[_NODES_SEARCHED:]

    def report(self, nodes: Sequence[FleetNode], budgets: DisruptionBudgets) -> list[NearNodeV1]:
        """Takes `self.nodes` with their pods, and returns the nearest of them."""
        reports = [
            self._node_report(fleet_node, ranked.short, budgets)
            for fleet_node, ranked in zip(nodes, self._ranked, strict=True)
        ]
        reports.sort(key=_nearness)
        return reports[:_NODES_SHOWN]

    def _shortages(self, node: Candidate, of_kubelet: Sequence[ShortV1]) -> list[ShortV1]:
        """What the best zone lacks, and what the Node's totals lack of other resources."""
        by_zone: dict[str, list[ShortV1]] = {}
        for short in of_kubelet:
            if short["zone"]:
                by_zone.setdefault(short["zone"], []).append(short)
        in_zone = min(by_zone.values(), key=_distance, default=[])
        named = {short["resource"] for short in in_zone}
        view = node.view
        in_totals = insufficient_resources(self._manifest.requests, view, view.pods, with_devices=True)
        return in_zone + [shortage_report(short) for short in in_totals if short.resource not in named]

    def _node_report(
        self, fleet_node: FleetNode, shortages: list[ShortV1], budgets: DisruptionBudgets
    ) -> NearNodeV1:
        manifest = self._manifest
        node = candidate(fleet_node, self._what_if)
        if not node.view.unknown:  # with its pods, which were read later, the holders can be named
            prediction = predict(self.assessor.as_judged_on(node), node.view)
            of_kubelet = [shortage_report(short) for short in prediction.short]
            shortages = self._shortages(node, of_kubelet)
        in_the_way = _pods_in_the_way(self.assessor, self.stored, fleet_node, node, budgets)
        outranks_all = all(pod.priority < manifest.priority for pod in in_the_way)
        return {
            "node": fleet_node.name,
            "short": shortages,
            "inTheWay": [{"pod": pod.key, "priority": pod.priority} for pod in in_the_way],
            "priority": manifest.priority,
            "mayPreempt": outranks_all and manifest.may_preempt if in_the_way else None,
        }


def _nearness(near: NearNodeV1) -> tuple[float, bool, float]:
    """Of nodes that lack as much, those come first where the pod may preempt, and then with fewest pods."""
    return _distance(near["short"]), not near["mayPreempt"], len(near["inTheWay"]) or math.inf


def _distance(shortages: Sequence[ShortV1]) -> float:
    return sum(1 - short["free"] / short["needs"] for short in shortages)


def _pods_in_the_way(
    assessor: Assessor, stored: ApiPod, fleet_node: FleetNode, node: Candidate, budgets: DisruptionBudgets
) -> list[ApiPod]:
    """The pods that the webhook would label, and those that the totals need besides."""
    pods = fleet_node.unfinished_pods
    holdings = holdings_by_uid(fleet_node)
    manifest = assessor.as_judged_on(node)
    # A pod that requires alignment has labels of its own on every node, whatever the node's policy.
    labelled_for = needing_alignment(manifest) if assessor.wish.is_required else manifest

    def without(ended: frozenset[str]) -> Candidate:
        return without_pods(node, fleet_node, ended)

    def zones_admit(ended: frozenset[str]) -> bool:
        without_totals = replace(without(ended).view, allocatable=None)
        return predict(manifest, without_totals).verdict == "admitted"

    question = Question(
        shape=Shape.of(labelled_for.requests),
        priority=manifest.priority if manifest.may_preempt else None,
        pods=pods,
        repelled={pod.short_uid for pod in pods if manifest.may_preempt and repel_each_other(stored, pod)},
        holdings=holdings,
        coverage=budgets.coverage(pods),
        zones_admit=zones_admit,
        totals_take=lambda ended: assessor.is_schedulable(without(ended)),
    )
    daemons = {pod.short_uid for pod in pods if pod.is_our_daemon}
    return sorted(pods_in_the_way(question, spared=daemons), key=lambda pod: pod.key)
