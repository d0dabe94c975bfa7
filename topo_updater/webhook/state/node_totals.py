"""One node as the scheduler sees it: its allocatable, its pods' requests, its labels and its taints."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from topo_updater.admission.node_filters import NodeFilters
from topo_updater.cluster.objects import ApiNode
from topo_updater.fleet.pod import repel_each_other
from topo_updater.topology.requests import PodRequests
from topo_updater.webhook.state.pod import WatchedPod


@dataclass(frozen=True, eq=False)
class NodeTotals:
    """A node at one moment, whether or not it has an object."""

    name: str
    node: ApiNode
    pods: Mapping[str, WatchedPod]
    """The pods that are bound here and have not finished, by their short UIDs."""
    claimants: Sequence[WatchedPod]
    """The waiting pods that are nominated here or have tried to preempt, by priority and then by arrival."""
    has_own_hostname: bool
    """A blocking pod closes all nodes that have its node's host name, and none if that label is missing."""

    @property
    def nominees(self) -> list[WatchedPod]:
        """The claimants for which room is kept here."""
        return [pod for pod in self.claimants if pod.nominated_node == self.name]

    def totals_take(self, waiting: Sequence[WatchedPod], ended: Collection[str] = ()) -> bool:
        """Whether the Node's allocatable takes these pods, once the `ended` ones are gone."""
        wanted = Counter(pods=len(waiting) - len(ended))
        for pod in waiting:
            wanted.update(pod.requests.total())
        freed = [self.pods[uid].requests.total() for uid in ended]
        return all(
            amount <= self._unrequested[name] + sum(amounts.get(name, 0) for amounts in freed)
            for name, amount in wanted.items()
        )

    def totals_take_requests(self, requests: PodRequests) -> bool:
        """Whether the Node's allocatable takes one more pod with these requests."""
        unrequested = self._unrequested
        return all(amount <= unrequested[name] for name, amount in {**requests.total(), "pods": 1}.items())

    def allocatable_takes(self, requests: PodRequests) -> bool:
        """Whether the scheduler would find room if the node had no pod."""
        return all(amount <= self._allocatable[name] for name, amount in requests.total().items())

    def passes(self, filters: NodeFilters) -> bool:
        """Whether the node's labels and taints let a pod in."""
        is_selected = filters.selects(self.name, self.node.labels)
        return is_selected and all(map(filters.tolerates, self.node.scheduling_taints))

    def is_open_to(self, pod: WatchedPod) -> bool:
        """Whether the totals, the labels and the taints let the scheduler choose this node for the pod."""
        assert pod.waiting
        return self.totals_take_requests(pod.requests) and self.passes(pod.waiting.filters)

    def is_open_to_preemption_by(self, pod: WatchedPod) -> bool:
        """Whether the pod outranks some of the node's pods, and the node would be open without all those."""
        assert pod.waiting
        if not pod.waiting.may_preempt or not self.passes(pod.waiting.filters):
            return False
        outranked = [uid for uid, other in self.pods.items() if other.priority < pod.priority]
        return bool(outranked) and self.totals_take([pod], outranked)

    def repels(self, pod: WatchedPod, ended: Collection[str] = ()) -> bool:
        """Whether an anti-affinity keeps the pod from one that stays here, as far as we keep those."""
        return any(repel_each_other(pod, other) for uid, other in self.pods.items() if uid not in ended)

    def preempted_uids(self) -> frozenset[str]:
        """The short UIDs of the victims that have yet to end."""
        return frozenset(uid for uid, pod in self.pods.items() if pod.is_preempted)

    def labelled_uids(self, digest: str) -> frozenset[str]:
        """The short UIDs of the pods that have a shape's label."""
        return frozenset(uid for uid, pod in self.pods.items() if digest in pod.blocks)

    @cached_property
    def _allocatable(self) -> Counter[str]:
        return Counter({**self.node.allocatable, "cpu": self.node.millicpus})

    @cached_property
    def _unrequested(self) -> Counter[str]:
        unrequested = self._allocatable.copy()
        unrequested["pods"] -= len(self.pods)
        for pod in self.pods.values():
            unrequested.subtract(pod.requests.total())
        return unrequested
