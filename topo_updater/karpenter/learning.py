"""Learns from a pool's nodes of one instance type what the next such node will have."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple


@dataclass(frozen=True, slots=True)
class PoolNode:
    """A Node that Karpenter has launched. A heartbeat or a momentary count of slots changes none of this."""

    uid: str
    pool: str
    instance_type: str
    created: str
    initialized: bool
    is_steady: bool
    """Ready, not being drained, and with no unhealthy device."""
    offers: Mapping[str, int]
    """Its capacity in what an overlay can promise, with slots as on the empty node."""
    awaits: Set[str] = frozenset()
    """What its NodeClaim asks for, and it lacks."""


class Revision(NamedTuple):
    """What decides how a pool's next node is made."""

    template: str
    """A digest of the NodePool's template."""
    node_class: str
    """A digest of the NodeClass's spec. Empty while that cannot be read."""
    edited_at: str
    """When the spec of either was last written, by the API server's clock."""


@dataclass(frozen=True)
class Learnt:
    """All that the controller remembers of one pool and instance type. It is stored on the overlay."""

    amounts: Mapping[str, int] = field(default_factory=dict)
    """0 for a resource that the config promises, and that new nodes do not get."""
    template: str = ""
    node_class: str = ""
    since: str = ""
    """Nodes that were created before this say nothing about the next one."""
    also_before: Set[str] = frozenset()
    """The UIDs of such nodes that were created in that very second."""
    unconfirmed: bool = False
    """Whether the amounts are from before a change, since no newer node has been initialized."""

    def counts(self, node: PoolNode) -> bool:
        """Whether a node is new enough to be evidence."""
        return node.created >= self.since and node.uid not in self.also_before


class Learner:
    """Tells a dip from a change. A node counts with the most that it has shown, and the smallest wins."""

    def __init__(self, stored: Learnt | None, nodes: Sequence[PoolNode]) -> None:
        """`stored` may be an overlay without a revision, as the `overlay` command makes it."""
        self.learnt = stored or Learnt()
        self._edited_at = self.learnt.since
        self._stuck: list[PoolNode] = []
        self._last_stuck: PoolNode | None = None
        """One that was deleted while it waited. Karpenter launches the next only then."""
        self._most: dict[str, Mapping[str, int]] = {}
        if self.learnt.template and not self.learnt.unconfirmed:  # so that a dip at our start is one too
            for node in (one for one in nodes if one.initialized):
                self._most[node.uid] = {n: v for n, v in self.learnt.amounts.items() if n in node.offers}

    def learn(self, revision: Revision, nodes: Sequence[PoolNode], declared: Set[str], now: str) -> None:
        """Takes in what the nodes show at once. `declared` are the resources that the config promises."""
        learnt = self._follow(revision, nodes, now)
        evidence = [node for node in nodes if node.initialized and learnt.counts(node)]
        self._most = {node.uid: _highest(self._most.get(node.uid, {}), node.offers) for node in evidence}
        amounts = dict(learnt.amounts)
        if learnt.unconfirmed and evidence:  # a name at 0 is a plugin that restarts, and no name is none
            known = {name for node in evidence for name in node.offers}
            amounts |= dict.fromkeys({*amounts, *declared} - known, 0)
        shown: dict[str, int] = {}
        for most in self._most.values():
            shown |= {name: n for name, n in most.items() if 0 < n < shown.get(name, n + 1)}
        amounts = {name: n for name, n in (amounts | shown).items() if n or name in declared}
        self.learnt = replace(learnt, amounts=amounts, unconfirmed=learnt.unconfirmed and not evidence)
        self._remember_stuck(nodes)

    def doubted(self, nodes: Sequence[PoolNode], declared: Set[str]) -> dict[str, list[PoolNode]]:
        """The promised resources of which the newest nodes have less, each with those nodes.

        One node that lacks a resource may be broken, so it takes two, unless it is the first after a change.
        """
        learnt = self.learnt
        candidates = (one for one in (self._last_stuck, *nodes) if one and one.is_steady)
        newest = sorted(filter(learnt.counts, candidates), key=_age_order, reverse=True)
        doubted = {}
        for name, promised in {**dict.fromkeys(declared, 1), **learnt.amounts}.items():
            witnesses = [*islice((one for one in newest if one.initialized or name in one.awaits), 2)]
            amounts = [one.offers.get(name, 0) for one in witnesses]
            is_enough = len(witnesses) == 2 or learnt.unconfirmed or all(amounts)
            if witnesses and is_enough and max(amounts) < promised:
                doubted[name] = witnesses
        return doubted

    def concede(self, name: str, witnesses: Sequence[PoolNode], nodes: Sequence[PoolNode]) -> None:
        """Takes the lower amount as lasting. From now on, nodes older than the witnesses do not count."""
        since, uids = min(one.created for one in witnesses), {one.uid for one in witnesses}
        amount = min((n for one in witnesses if (n := one.offers.get(name))), default=0)
        self._most = {uid: {**most, name: 0} for uid, most in self._most.items()}
        amounts = {**self.learnt.amounts, name: amount}
        self.learnt = replace(
            self.learnt, amounts=amounts, since=since, also_before=_created_at(since, nodes) - uids
        )

    def _remember_stuck(self, nodes: Sequence[PoolNode]) -> None:
        present = {node.uid for node in nodes}
        deleted = (node for node in self._stuck if node.uid not in present)
        self._last_stuck = max(deleted, key=_age_order, default=self._last_stuck)
        self._stuck = [replace(node, is_steady=True) for node in nodes if node.awaits]

    def _follow(self, revision: Revision, nodes: Sequence[PoolNode], now: str) -> Learnt:
        learnt, last_edit = self.learnt, self._edited_at
        self._edited_at = max(last_edit, revision.edited_at)
        node_class = revision.node_class or learnt.node_class
        current = replace(learnt, template=revision.template, node_class=node_class)
        if not learnt.template:
            has_newer = any(one.initialized and one.created > revision.edited_at for one in nodes)
            return replace(current, since=revision.edited_at if has_newer else "")
        if revision.template == learnt.template and learnt.node_class in ("", node_class):
            return current
        # An edit that only removes a field leaves no time in the object.
        since = revision.edited_at if revision.edited_at > last_edit else max(now, last_edit)
        amounts = {name: n for name, n in learnt.amounts.items() if n}  # the change may be the repair
        return replace(
            current, amounts=amounts, since=since, also_before=_created_at(since, nodes), unconfirmed=True
        )


def _highest(most: Mapping[str, int], offers: Mapping[str, int]) -> Mapping[str, int]:
    higher = {name: amount for name, amount in offers.items() if amount > most.get(name, 0)}
    return {**most, **higher} if higher else most


def _created_at(second: str, nodes: Sequence[PoolNode]) -> frozenset[str]:
    return frozenset(node.uid for node in nodes if node.created == second)


def _age_order(node: PoolNode) -> tuple[str, str]:
    return node.created, node.uid
