"""Reads what moves.py needs from the cluster, and words the commands. We evict nothing ourselves."""

import json
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from topo_updater.cluster.client import ApiError
from topo_updater.cluster.objects import ApiPod
from topo_updater.explain.candidate import candidate
from topo_updater.explain.movable import MovablePod
from topo_updater.explain.moves import Moves, MoveSearch, Source
from topo_updater.explain.nearest import NearestNodes
from topo_updater.explain.outputs import MovesV1
from topo_updater.fleet.budgets import DisruptionBudgets
from topo_updater.fleet.node import FleetNode
from topo_updater.fleet.reader import FleetReader


def moves_report(
    nearest: NearestNodes,
    with_pods: Sequence[FleetNode],
    reader: FleetReader,
    budgets: DisruptionBudgets,
    kubectl_flags: Sequence[str],
) -> MovesV1 | None:
    """`with_pods` are the nearest nodes. It returns None if no moves were found."""
    # The commands end with an uncordon, which must not open a node that somebody has closed.
    open_nodes = [node for node in with_pods if node.pods is not None and not node.node.is_cordoned]
    nodes = {**nearest.seen, **{node.name: node for node in open_nodes}}

    def source(node: FleetNode) -> Source:
        known = {pod.uid for pod in node.unfinished_pods}
        movable = filter(None, map(MovablePod.of, reader.raw_pods_on(node.name)))
        return Source(node, [pod for pod in movable if pod.stored.uid in known])

    @cache
    def pods_on(name: str) -> Sequence[ApiPod] | None:
        (node,) = reader.with_pods([nodes[name]])
        return None if node.pods is None else node.unfinished_pods

    try:
        with ThreadPoolExecutor() as threads:
            sources = [found for found in threads.map(source, open_nodes) if found.movable]
    except ApiError:
        return None
    if not sources:
        return None
    candidates = {name: candidate(node) for name, node in nodes.items()}
    moves = MoveSearch(nearest.assessor, nearest.stored, candidates, pods_on, budgets).fewest(sources)
    if moves is None:
        return None
    return {
        "pod": nearest.stored.key,
        "node": moves.node_name,
        "evict": [{"pod": key, "fitsOn": name} for key, name in sorted(moves.targets.items())],
        "commands": list(_commands(moves, kubectl_flags)),
    }


def _commands(moves: Moves, kubectl_flags: Sequence[str]) -> Iterator[str]:
    """kubectl has no command for one pod's eviction, and `delete` would ignore the budgets."""
    kubectl = ["kubectl", *kubectl_flags]
    names = [key.split("/") for key in sorted(moves.targets)]
    yield shlex.join([*kubectl, "cordon", moves.node_name])
    for namespace, name in names:
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        yield f"echo {shlex.quote(eviction)} | {shlex.join([*kubectl, 'create', '--raw', path, '-f', '-'])}"
    for namespace, name in names:
        yield shlex.join([*kubectl, "wait", "--for=delete", "--timeout=10m", "-n", namespace, f"pod/{name}"])
    yield shlex.join([*kubectl, "uncordon", moves.node_name])
