"""For a pod that fits no node now: the nodes that lack least, and the pods that are in its way there.

A node's distance is what its best zone and its totals lack, each as a fraction of the request. The pods in
the way are found as the scheduler's preemption finds its victims (`SelectVictimsOnNode`): all pods of a lower
priority are taken away, and then each is put back, the most important first, if the pod still fits. Where
those pods are not enough, the search is repeated with all pods, to show whose end the pod waits for.
"""

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from topo_updater.admission.pod_spec import PodManifest
from topo_updater.admission.prediction import predict
from topo_updater.admission.release import released
from topo_updater.admission.totals import insufficient_resources
from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.assessment import Assessor, Candidate, untolerated_taints
from topo_updater.explain.candidate import candidate
from topo_updater.explain.outputs import NearNodeV1, PodV1, ShortV1
from topo_updater.explain.report import shortage_report
from topo_updater.explain.what_if import WhatIf
from topo_updater.fleet.holders import holdings_by_pod
from topo_updater.fleet.reader import FleetNode
from topo_updater.topology.usage import Holding, zone_name

_NODES_SEARCHED = 10
_NODES_SHOWN = 3


class _Ranked(NamedTuple):
    """A node that would take the pod if it were empty."""

    distance: float
    node: FleetNode
    short: list[ShortV1]


class NearestNodes:
    """Is shown each node in turn, and keeps the nearest few."""

    def __init__(self, manifest: PodManifest, what_if: WhatIf) -> None:
        self._manifest = manifest
        self._what_if = what_if
        self._ranked: list[_Ranked] = []
        self._fits_somewhere = False

    @property
    def nodes(self) -> list[FleetNode]:
        """Those whose pods `report` needs. There are none for a pod that fits some node."""
        return [] if self._fits_somewhere else [ranked.node for ranked in self._ranked]

    def consider(self, fleet_node: FleetNode, node: Candidate, there: PodV1) -> None:
        """Takes a node, with the prediction for the pod on it."""
        if there["schedulable"]:
            self._fits_somewhere = True
        waiting_helps = there["fitsEmptyNode"] and not untolerated_taints(self._manifest, node.taints)
        if self._fits_somewhere or not waiting_helps:
            return
        short = self._shortages(node, there["short"])
        insort(self._ranked, _Ranked(_distance(short), fleet_node, short), key=lambda ranked: ranked.distance)
        del self._ranked[_NODES_SEARCHED:]

    def report(self) -> list[NearNodeV1]:
        """Of nodes that are equally near, those come first where the pod may preempt, and fewest pods."""
        reports = [] if self._fits_somewhere else list(map(self._node_report, self._ranked))
        reports.sort(
            key=lambda near: (_distance(near["short"]), not near["mayPreempt"], len(near["inTheWay"]))
        )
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

    def _node_report(self, ranked: _Ranked) -> NearNodeV1:
        manifest = self._manifest
        fleet_node = ranked.node
        node = candidate(fleet_node, self._what_if)
        shortages = ranked.short
        if not node.view.unknown:  # with its pods, which were read later, the holders can be named
            of_kubelet = [shortage_report(short) for short in predict(manifest, node.view).short]
            shortages = self._shortages(node, of_kubelet)
        search = _Search(manifest, node, holdings_by_pod(fleet_node), shortages)
        # A DaemonSet's pod and a static pod come back at once.
        movable = [
            pod for pod in fleet_node.pods or () if not (pod.finished or pod.of_daemon_set or pod.static)
        ]
        outranked = search.pods_in_the_way([pod for pod in movable if pod.priority < manifest.priority])
        in_the_way = outranked or search.pods_in_the_way(movable)
        return {
            "node": fleet_node.name,
            "short": shortages,
            "inTheWay": [{"pod": pod.key, "priority": pod.priority} for pod in in_the_way],
            "priority": manifest.priority,
            "mayPreempt": bool(outranked and manifest.may_preempt) if in_the_way else None,
        }


def _distance(shortages: Sequence[ShortV1]) -> float:
    return sum(1 - short["free"] / short["needs"] for short in shortages)


class _Search:
    """The questions to the model about one node without some of its pods."""

    def __init__(
        self,
        manifest: PodManifest,
        node: Candidate,
        holdings: Mapping[str, Holding],
        short: Sequence[ShortV1],
    ) -> None:
        self._assessor = Assessor(manifest)
        self._node = node
        self._holdings = holdings
        self._short = short

    def pods_in_the_way(self, pods: Sequence[ApiPod]) -> list[ApiPod]:
        """Some of these whose end lets the pod in, and of which none can be spared. It may be empty."""
        if not self._lets_in(pods):
            return []
        ending = list(pods)
        for spared in sorted(pods, key=lambda pod: (-pod.priority, self._use(pod), pod.key)):
            rest = [pod for pod in ending if pod is not spared]
            if self._lets_in(rest):
                ending = rest
        return ending

    def _use(self, pod: ApiPod) -> tuple[bool, list[int]]:
        """How much its end would help. Sparing the pods of least use first leaves few, in the best zone."""
        holding = self._holdings.get(pod.key)
        zones = set(map(zone_name, holding.zones())) if holding else set()
        is_in_best_zone = any(short["zone"] in zones for short in self._short)
        return is_in_best_zone, [pod.requests.get(short["resource"], 0) for short in self._short]

    def _lets_in(self, ending: Sequence[ApiPod]) -> bool:
        keys = {pod.key for pod in ending}
        freed = [self._holdings[key] for key in keys & self._holdings.keys()]
        view = self._node.view
        view_after = replace(
            view,
            machines=lambda wanted: [released(machine, freed) for machine in view.machines(wanted)],
            pods=[pod for pod in view.pods if pod.key not in keys],
        )
        labelled_pods = [(label, key) for label, key in self._node.labelled_pods if key not in keys]
        return self._assessor.is_schedulable(
            replace(self._node, view=view_after, labelled_pods=labelled_pods)
        )
