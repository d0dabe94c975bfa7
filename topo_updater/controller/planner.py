"""Computes the NodeOverlays that the cluster should have, from the informers' caches and the config."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

import structlog

from topo_updater.cluster.client import Json
from topo_updater.cluster.karpenter_objects import ApiNodePool, ApiOverlay
from topo_updater.cluster.objects import amounts
from topo_updater.config.file import Config
from topo_updater.controller.informers import ClusterInformers
from topo_updater.formats.learnt import LEARNT_ANNOTATION, format_learnt, parse_learnt
from topo_updater.karpenter.learning import Learner, Learnt, PoolNode
from topo_updater.karpenter.matching import may_select, selected
from topo_updater.karpenter.overlay import POOL_LABEL, TYPE_LABEL, from_config, live_overlay
from topo_updater.runtime import Stopwatch, soonest, timings

log = structlog.get_logger()

UNCONFIRMED_LABEL = "topo-updater.io/unconfirmed"
_Group = tuple[str, str]
"""A pool and an instance type."""


@dataclass
class Plan:
    """The overlays that should exist, and those of ours that should not."""

    overlays: dict[str, Json] = field(default_factory=dict)
    obsolete: list[str] = field(default_factory=list)
    recheck_in: float | None = None


class Planner:
    """It has a Learner for each pool and instance type, which starts anew when another replica writes."""

    def __init__(self, informers: ClusterInformers) -> None:
        self._informers, self._clock = informers, informers.client.clock
        self._learners: dict[_Group, Learner] = {}
        self._stored: dict[_Group, Learnt | None] = {}
        self._config = Config()
        self._configured: list[Json] = []
        self._doubts = Stopwatch(self._clock)

    def plan(self, config: Config, existing: Mapping[str, ApiOverlay]) -> Plan:
        """One pass over all pools."""
        pools = self._informers.pools.cache.items or {}
        if config != self._config:
            objects = from_config(config.overlay, config.mock).objects
            self._config, self._configured = config, [_kept(one, Learnt()) for one in objects]
        configured = self._configured
        plan = Plan({one["metadata"]["name"]: one for one in configured if _has_a_pool(one["spec"], pools)})
        groups = self._groups(pools, existing)
        self._learners = {group: self._learners[group] for group in groups if group in self._learners}
        self._stored = {group: self._stored[group] for group in self._learners}
        declared: dict[_Group, set[str]] = {}
        doubted: dict[tuple[_Group, str], list[PoolNode]] = {}
        for group, nodes in groups.items():
            if revision := self._informers.revision(pools[group[0]]):
                labels = {**pools[group[0]].labels, TYPE_LABEL: group[1]}
                declared[group] = _declared(configured, labels)
                learner = self._learner(group, existing.get(_name(group)), nodes)
                learner.learn(revision, nodes, declared[group], self._clock.timestamp())
                doubted |= {(group, name): by for name, by in learner.doubted(nodes, declared[group]).items()}
        ages = self._doubts.ages((*key, by[-1].uid) for key, by in doubted.items())
        for (group, name, _), age in ages.items():
            if age >= timings.RESOURCE_SETTLE:
                log.warning("new nodes have less of a resource", pool=group[0], type=group[1], resource=name)
                self._learners[group].concede(name, doubted[group, name], groups[group])
            plan.recheck_in = soonest(plan.recheck_in, max(0, timings.RESOURCE_SETTLE - age))
        for group in declared:
            learnt = self._learners[group].learnt
            if learnt.amounts or _name(group) in existing:  # an empty one still holds the memory
                plan.overlays[_name(group)] = _live(group, pools[group[0]], learnt, declared[group])
        plan.obsolete = [
            name for name, one in existing.items() if name not in plan.overlays and _is_obsolete(one, pools)
        ]
        return plan

    def _groups(
        self, pools: Mapping[str, ApiNodePool], existing: Mapping[str, ApiOverlay]
    ) -> dict[_Group, list[PoolNode]]:
        groups: dict[_Group, list[PoolNode]] = defaultdict(list)
        for overlay in existing.values():
            if overlay.source == "live":
                groups |= {group: [] for group in _groups_of(overlay.spec)}
        claims = {one.node_name: one for one in (self._informers.claims.cache.items or {}).values()}
        for name, node in (self._informers.nodes.cache.items or {}).items():
            if claim := claims.get(name):  # a node that was launched before a change may register after it
                awaits = frozenset(one for one in claim.requests if not node.offers.get(one))
                node = replace(node, created=min(node.created, claim.created), awaits=awaits)
            groups[node.pool, node.instance_type].append(node)
        return {group: nodes for group, nodes in sorted(groups.items()) if group[0] in pools and group[1]}

    def _learner(self, group: _Group, overlay: ApiOverlay | None, nodes: Sequence[PoolNode]) -> Learner:
        stored, learner = None, self._learners.get(group)
        if overlay and overlay.source:
            stored = parse_learnt(overlay.annotations.get(LEARNT_ANNOTATION))
            stored = stored or Learnt(amounts(overlay.spec.get("capacity")))
        if not learner or stored not in (self._stored[group], learner.learnt):
            learner = self._learners[group] = Learner(stored, nodes)
        self._stored[group] = stored
        return learner


def _name(group: _Group) -> str:
    return str(live_overlay(*group, {})["metadata"]["name"])


def _groups_of(spec: Json) -> Iterator[_Group]:
    return ((pool, kind) for pool in selected(spec, POOL_LABEL) for kind in selected(spec, TYPE_LABEL))


def _declared(configured: Sequence[Json], labels: Mapping[str, str]) -> set[str]:
    specs = (one["spec"] for one in configured if may_select(one["spec"], labels))
    return {name for spec in specs for name, amount in spec["capacity"].items() if amount != "0"}


def _live(group: _Group, pool: ApiNodePool, learnt: Learnt, declared: Set[str]) -> Json:
    overlay = _kept(
        live_overlay(*group, {n: v for n, v in learnt.amounts.items() if v or n in declared}), learnt
    )
    overlay["metadata"]["labels"] |= {UNCONFIRMED_LABEL: "true"} if learnt.unconfirmed else {}
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": group[0], "uid": pool.uid}
    overlay["metadata"]["ownerReferences"] = [owner]
    return overlay


def _kept(overlay: Json, learnt: Learnt) -> Json:
    """The annotation also tells the controller's overlays from those that only the command has made."""
    overlay["metadata"]["annotations"] = {LEARNT_ANNOTATION: format_learnt(learnt)}
    return overlay


def _has_a_pool(spec: Json, pools: Mapping[str, ApiNodePool]) -> bool:
    named = selected(spec, POOL_LABEL)
    return not named or any(name in pools for name in named)


def _is_obsolete(overlay: ApiOverlay, pools: Mapping[str, ApiNodePool]) -> bool:
    if overlay.source == "config":  # one from `overlay --from-config` may rest on a file that we lack
        return LEARNT_ANNOTATION in overlay.annotations
    return overlay.source == "live" and not _has_a_pool(overlay.spec, pools)
