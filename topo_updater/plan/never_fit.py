"""Finds the workloads that no empty node would admit.

A workload is tried on the nodes that are open to it: those that its nodeSelector, its node affinity and its
tolerations allow, and that have each of its resources. It never fits only if all of them are certain to
refuse it. If one of them may admit it, it is listed as unknown.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from topo_updater.admission.prediction import Prediction
from topo_updater.explain.advice import Choice, advise, smallest_change
from topo_updater.explain.report import advice_report
from topo_updater.explain.what_if import NO_CHANGE, WhatIf
from topo_updater.nodes.packing import Shape
from topo_updater.plan.nodes import NodeKind, PlanNode, manifest_of
from topo_updater.plan.outputs import NeverFitV1, UnknownV1, WorkloadV1
from topo_updater.plan.pods import ClusterPod, parse_filters
from topo_updater.plan.shape_text import shape_text
from topo_updater.topology.snapshot import Policy

_NO_OPEN_NODE = "no node has its resources and passes its nodeSelector, node affinity and tolerations"
_KINDS_ADVISED = 3
_Row = TypeVar("_Row", bound=UnknownV1)


class _Answer(NamedTuple):
    """The decision of one empty node."""

    node: PlanNode
    prediction: Prediction


class NeverFitSearch:
    """Judges the pods of a cluster on its selected nodes."""

    def __init__(self, nodes: Mapping[str, PlanNode], what_if: WhatIf, *, is_whole_cluster: bool) -> None:
        self._nodes = nodes
        self._what_if = what_if
        self._is_whole_cluster = is_whole_cluster
        self._open_nodes_by_filters: dict[str, list[PlanNode]] = {}
        self._advice_by_question: dict[tuple[NodeKind, Shape, bool], list[Choice]] = {}
        # The filters of most pods give the same answer for all of a group.
        self._groups: dict[Hashable, list[PlanNode]] = defaultdict(list)
        for node in nodes.values():
            labels = tuple(sorted(node.published.node.labels.items()))
            taints = tuple(
                (taint["key"], taint.get("value"), taint.get("effect")) for taint in node.lasting_taints
            )
            self._groups[node.kind, labels, taints].append(node)

    def rows(
        self, pods: Iterable[ClusterPod], workload_of: Callable[[ClusterPod], WorkloadV1]
    ) -> tuple[list[NeverFitV1], list[UnknownV1]]:
        """The workloads that never fit, and those for which that is not known."""
        never_fit: list[NeverFitV1] = []
        unknown: list[UnknownV1] = []
        for pod, count in self._equal_pods(pods):
            answers = self._answers(pod, self._what_if)
            if answers is None or self._belongs_elsewhere(pod):
                continue
            row: UnknownV1 = {**workload_of(pod), "shape": shape_text(pod.shape), "pods": count, "cause": ""}
            doubts = [answer for answer in answers if answer.prediction.verdict == "unknown"]
            if doubts:
                row["cause"] = f"on {doubts[0].node.name}, {doubts[0].prediction.cause}"
                unknown.append(row)
            elif answers:
                never_fit.append(self._never_fit_row(row, pod, answers))
            else:
                row["cause"] = _NO_OPEN_NODE
                unknown.append(row)
        return _merged(never_fit), _merged(unknown)

    def shut_out(
        self,
        pods: Iterable[ClusterPod],
        workload_of: Callable[[ClusterPod], WorkloadV1],
        policies: Sequence[Policy],
    ) -> dict[Policy, list[WorkloadV1]]:
        """For each policy, the workloads that it is certain to shut out, and that fit under `none`."""
        found: dict[Policy, dict[tuple[str, str, str], WorkloadV1]] = {policy: {} for policy in policies}
        under = {policy: replace(self._what_if, policy=policy) for policy in policies}
        unaligned = replace(self._what_if, policy="none")
        for pod, _ in self._equal_pods(pods):
            refusing = [policy for policy in policies if self._fits(pod, under[policy]) is False]
            if refusing and self._fits(pod, unaligned):
                workload = workload_of(pod)
                for policy in refusing:
                    found[policy][workload["namespace"], workload["name"], workload["kind"]] = workload
        return {policy: [by_key[key] for key in sorted(by_key)] for policy, by_key in found.items()}

    def _equal_pods(self, pods: Iterable[ClusterPod]) -> Iterator[tuple[ClusterPod, int]]:
        """One pod for all of an owner that get the same answer, with their number."""
        examples: dict[Hashable, ClusterPod] = {}
        counts = Counter[Hashable]()
        for pod in pods:
            node_name = pod.node or pod.only_node
            is_on_other_node = bool(node_name) and node_name not in self._nodes
            # It runs today, and no policy has a say in it.
            is_unaffected = bool(pod.node) and not pod.shape.may_be_aligned
            if is_on_other_node or is_unaffected:
                continue
            only_kind = self._nodes[pod.only_node].kind if pod.only_node else None
            key = (pod.namespace, pod.owner or pod.name, pod.shape, pod.filters, only_kind)
            if key not in examples or pod.node:
                examples[key] = pod
            counts[key] += 1 if pod.name else 0
        return ((pod, counts[key]) for key, pod in examples.items())

    def _belongs_elsewhere(self, pod: ClusterPod) -> bool:
        """Whether a pod without a node may be meant for nodes that were not selected.

        That is so if none of these would take it even with no alignment. Today's policy is no guide, since it
        may be the very one that refuses the pod.
        """
        if self._is_whole_cluster or pod.node or pod.only_node:
            return False
        return self._fits(pod, WhatIf(policy="none")) is False

    def _fits(self, pod: ClusterPod, what_if: WhatIf) -> bool | None:
        """None if that is not known. False also if no node is open to the pod."""
        answers = self._answers(pod, what_if)
        if answers is None:
            return True
        return None if any(answer.prediction.verdict == "unknown" for answer in answers) else False

    def _answers(self, pod: ClusterPod, what_if: WhatIf) -> list[_Answer] | None:
        """What each kind of node that is open to the pod says. None as soon as one admits it."""
        answers: dict[NodeKind, _Answer] = {}
        for node in self._open_nodes(pod):
            prediction = node.kind.predict(pod, what_if)
            if prediction and prediction.verdict == "admitted":
                return None
            if prediction:
                answers.setdefault(node.kind, _Answer(node, prediction))
        return list(answers.values())

    def _open_nodes(self, pod: ClusterPod) -> Iterator[PlanNode]:
        """Its own node, which settles most pods, and then one node of each kind."""
        if pod.only_node:
            yield self._nodes[pod.only_node]
            return
        # A pod's replacement must pass the filters anew.
        if pod.node and (not pod.owner or self._nodes[pod.node].passes(parse_filters(pod.filters))):
            yield self._nodes[pod.node]
        if pod.filters not in self._open_nodes_by_filters:
            self._open_nodes_by_filters[pod.filters] = self._passing(pod.filters)
        yield from self._open_nodes_by_filters[pod.filters]

    def _passing(self, filters_text: str) -> list[PlanNode]:
        filters = parse_filters(filters_text)
        names_nodes = filters.names_nodes()
        by_kind: dict[NodeKind, PlanNode] = {}
        for group in self._groups.values():
            if group[0].kind in by_kind or not all(map(filters.tolerates, group[0].lasting_taints)):
                continue
            for node in group if names_nodes else group[:1]:
                if filters.selects(node.name, node.published.node.labels):
                    by_kind.setdefault(node.kind, node)
        return list(by_kind.values())

    def _never_fit_row(self, row: UnknownV1, pod: ClusterPod, refusals: Sequence[_Answer]) -> NeverFitV1:
        nearest_first = sorted(refusals, key=lambda refusal: _shortfall(refusal.prediction))
        nearest = nearest_first[0]
        advice: list[Choice] = []
        for refusal in nearest_first[:_KINDS_ADVISED]:
            if advice := self._advice(pod, refusal):
                nearest = refusal
                break
        return {
            **row,
            "cause": nearest.prediction.cause,
            "reason": nearest.prediction.reason,
            "node": nearest.node.name,
            "smallestChange": smallest_change(advice),
            "advice": advice_report(advice),
            "fitsToday": self._fits(pod, NO_CHANGE),
            "fitsBestEffort": self._fits(pod, replace(self._what_if, policy="best-effort")),
        }

    def _advice(self, pod: ClusterPod, refusal: _Answer) -> list[Choice]:
        kind = refusal.node.kind
        question = (kind, pod.shape, pod.stays_on_node)
        if question not in self._advice_by_question:
            view = kind.node_for(pod, self._what_if).view
            advice = advise(manifest_of(pod.shape), view, refusal.prediction, is_empty=True)
            self._advice_by_question[question] = advice
        return self._advice_by_question[question]


def _shortfall(refusal: Prediction) -> float:
    """What the best zone lacks, as the sum of the fractions of the requests."""
    by_zone: dict[int | None, float] = defaultdict(float)
    for short in refusal.short:
        by_zone[short.zone] += 1 - short.free / short.wanted
    return min(by_zone.values(), default=0)


def _merged(rows: Iterable[_Row]) -> list[_Row]:
    """One row for each workload and shape. The pods of a Deployment may have several ReplicaSets."""
    merged: dict[tuple[str, str, str, str], _Row] = {}
    for row in rows:
        key = (row["namespace"], row["name"], row["kind"], row["shape"])
        if key in merged:
            merged[key]["pods"] += row["pods"]
        else:
            merged[key] = row
    return [merged[key] for key in sorted(merged)]
