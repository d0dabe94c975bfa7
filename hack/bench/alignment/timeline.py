"""What happened to each pod of a run, and whether a split pod had a better node."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from hack.bench.alignment.records import Grant, zone_size
from tests.testbed.api import Json, Recorder
from tests.testbed.worker import CORES, RESERVED_CPUS
from topo_updater.topology.requests import pod_requests
from topo_updater.webhook.denials import was_to_be_split

_RACE_SECONDS = 5


def stage(stored: Json) -> str:
    if stored["status"]["phase"] == "Failed":
        return "refused"
    if stored["status"].get("containerStatuses"):
        return "admitted"
    conditions = stored["status"].get("conditions", ())
    is_waiting = any(condition.get("reason") == "Unschedulable" for condition in conditions)
    return "waiting" if is_waiting and not stored["spec"].get("nodeName") else "undecided"


@dataclass
class Life:
    """The times are those at which the watch brought the news."""

    name: str
    millicpus: int
    created: float
    node: str = ""
    steered: float = math.inf
    """When the pod was first denied because another node would align it."""
    bound: float = math.inf
    admitted: float = math.inf
    gone: float = math.inf
    grants: Sequence[Grant] = ()


def lives(recorder: Recorder, grants: Mapping[str, Sequence[Grant]]) -> dict[str, Life]:
    """The pods by their names. `grants` are by UID."""
    by_name: dict[str, Life] = {}
    for seen_at, kind, stored in recorder.events:
        name = stored["metadata"]["name"]
        if name not in by_name:
            millicpus = pod_requests(stored["spec"]).total().get("cpu", 0)
            by_name[name] = Life(name, millicpus, seen_at, grants=grants.get(stored["metadata"]["uid"], ()))
        life = by_name[name]
        if was_to_be_split(str(stored["status"].get("conditions"))):
            life.steered = min(life.steered, seen_at)
        if node := stored["spec"].get("nodeName"):
            life.node, life.bound = node, min(life.bound, seen_at)
        if stage(stored) == "admitted":
            life.admitted = min(life.admitted, seen_at)
        if kind == "DELETED":
            life.gone = seen_at
    return by_name


def spread(seconds: Sequence[float]) -> Json:
    if not seconds:
        return {"pods": 0}
    return {
        "pods": len(seconds),
        "median": round(statistics.median(seconds), 1),
        "worst": round(max(seconds), 1),
    }


def why_split(split: Life, pods: Sequence[Life], nodes: Iterable[str], zones: int) -> str:
    """Whether another node had room for the whole pod in one zone when it was bound, and for how long."""
    others = [node for node in nodes if node != split.node]
    with_room = [node for node in others if _has_room(split, _on(node, pods, split.bound, 0), zones)]
    if not with_room:
        return "no node had room"
    if any(_has_room(split, _on(node, pods, split.bound, _RACE_SECONDS), zones) for node in with_room):
        return "room was missed"
    return f"the room was another pod's within {_RACE_SECONDS} s"


def _on(node: str, pods: Iterable[Life], moment: float, margin: float) -> list[Life]:
    return [pod for pod in pods if pod.node == node and pod.bound - margin <= moment < pod.gone + margin]


def _has_room(pod: Life, neighbours: Sequence[Life], zones: int) -> bool:
    if sum(other.millicpus for other in (pod, *neighbours)) > 1000 * (2 * CORES - len(RESERVED_CPUS)):
        return False
    needed = Counter[str]()
    for grant in _lasting(pod):
        needed[grant.resource] += grant.amount
    taken = Counter({("cpu", 0): len(RESERVED_CPUS)})
    for grant in (grant for other in neighbours for grant in _lasting(other)):
        taken.update({(grant.resource, zone): grant.amount for zone in grant.zones})
    candidates = list(range(zones))
    for grant in pod.grants:
        if grant not in _lasting(
            pod
        ):  # an init container takes the first zone with room, and ties the pod to it
            size = zone_size(grant.resource, zones)
            candidates = [zone for zone in candidates if taken[grant.resource, zone] + grant.amount <= size][
                :1
            ]
    return any(
        all(taken[name, zone] + amount <= zone_size(name, zones) for name, amount in needed.items())
        for zone in candidates
    )


def _lasting(pod: Life) -> list[Grant]:
    """The later containers use again what an init container had."""
    return [grant for grant in pod.grants if not grant.container.startswith("init-")]
