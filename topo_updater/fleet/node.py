"""One node as a command has read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from topo_updater.cluster.objects import ApiNode, ApiPod
from topo_updater.fleet.belief import Belief, Standing, belief_in
from topo_updater.fleet.published_object import PublishedObject
from topo_updater.mock.hami.card_shares import CardShares
from topo_updater.nrt.published import PublishedTopology


@dataclass(frozen=True)
class FleetNode:
    """What the API server has about one node."""

    name: str
    node: ApiNode
    cards: Mapping[str, CardShares]
    published: PublishedObject | None = None
    pods: Sequence[ApiPod] | None = None
    """The node's pods, finished ones included, or None where they were not read."""
    daemon_is_ready: bool | None = None
    """Readiness is None where it was not read, or where the node has no pod of topo-updater."""

    @property
    def topology(self) -> PublishedTopology | None:
        """The content of the node's object."""
        return self.published.topology if self.published else None

    @property
    def unfinished_pods(self) -> list[ApiPod]:
        """The pods that may hold something, as far as they were read."""
        return [pod for pod in self.pods or () if not pod.finished]

    @property
    def finished_keys(self) -> list[str]:
        """The other pods, as `namespace/name`."""
        return [pod.key for pod in self.pods or () if pod.finished]

    @cached_property
    def belief(self) -> Belief:
        """How far the node's object can be believed."""
        belief = belief_in(
            self.published,
            self.node,
            None if self.pods is None else self.unfinished_pods,
            finished_keys=self.finished_keys,
            daemon_is_ready=self.daemon_is_ready,
        )
        # A command looks only once, and so cannot tell whether the object will catch up.
        return Belief(Standing.STALE, belief.cause) if belief.standing is Standing.BEHIND else belief

    def why(self, standing: Standing) -> str:
        """The cause if the object has this standing, or else an empty string."""
        return self.belief.cause if self.belief.standing is standing else ""
