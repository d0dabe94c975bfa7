"""Whether a pod fits a Worker's node. It is the observer's own arithmetic, and knows only a scene's pods."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, combinations, permutations

from hack.bench.preemption.history import Pod, Pods, Size

EMPTY_ZONES = (Size(14, 4), Size(16, 4))
_TOTALS = Size(30, 8)


def on_node(pods: Pods, node: str) -> list[Pod]:
    return [pod for pod in pods.values() if pod.node == node]


def fits(pod: Pod, node: str, pods: Pods, zones: Mapping[str, int], without: Collection[str] = ()) -> bool:
    """Whether the scheduler and kubelet would both take it, once the pods named in `without` are gone.

    A pod that is nominated there keeps its room, unless this one outranks it.
    """
    holders = [other for other in on_node(pods, node) if other.name not in without]
    nominated = [
        other
        for other in pods.values()
        if other.nominated == node and not other.node and other.name != pod.name
        if other.priority >= pod.priority
    ]
    if not passes_filters(pod, node, holders, nominated):
        return False
    free = free_in_zones(holders, zones)
    return all(_admits_in_turn(order, free) for order in permutations([pod, *nominated]))


def passes_filters(pod: Pod, node: str, holders: Sequence[Pod], nominated: Sequence[Pod] = ()) -> bool:
    """All that the scheduler checks by itself: affinities, and the node's totals."""
    others = [*holders, *nominated]
    if pod.only_on not in ("", node):
        return False
    if pod.beside and all(other.app != pod.beside for other in holders):
        return False
    if any(pod.away_from == other.app or other.away_from == pod.app for other in others):
        return False
    return _holds(_minus(_TOTALS, [other.size for other in others]), pod.size)


def free_in_zones(holders: Sequence[Pod], zones: Mapping[str, int]) -> list[Size]:
    """A pod whose zone we do not know counts in each, so that no room is claimed that may not be there."""
    return [
        _minus(empty, [pod.size for pod in holders if pod.size.gpus and zones.get(pod.name, zone) == zone])
        for zone, empty in enumerate(EMPTY_ZONES)
    ]


def choices(pod: Pod, node: str, pods: Pods, zones: Mapping[str, int]) -> Iterator[Sequence[Pod]]:
    """Each set of victims that would let the pod in, smallest first. The empty set means that it has room."""
    lower = [other for other in on_node(pods, node) if pod.may_preempt and other.priority < pod.priority]
    if fits(pod, node, pods, zones):
        yield ()
    # The scheduler first takes all lower pods away, and gives up on the node if the pod does not fit then.
    if fits(pod, node, pods, zones, {other.name for other in lower}):
        for victims in chain.from_iterable(combinations(lower, size + 1) for size in range(len(lower))):
            if fits(pod, node, pods, zones, {victim.name for victim in victims}):
                yield victims


def could_start(pod: Pod, nodes: Sequence[str], pods: Pods, zones: Mapping[str, int]) -> bool:
    """Whether it has room somewhere, or can make some."""
    return any(next(choices(pod, node, pods, zones), None) is not None for node in nodes)


def _admits_in_turn(pods: Sequence[Pod], free: Sequence[Size]) -> bool:
    """kubelet gives each pod the lowest zone that holds it."""
    free = list(free)
    for pod in pods:
        if pod.size.gpus:
            zone = next((zone for zone, room in enumerate(free) if _holds(room, pod.size)), None)
            if zone is None:
                return False
            free[zone] = _minus(free[zone], [pod.size])
    return True


def _holds(room: Size, size: Size) -> bool:
    return room.cpus >= size.cpus and room.gpus >= size.gpus


def _minus(room: Size, sizes: Sequence[Size]) -> Size:
    return Size(room.cpus - sum(size.cpus for size in sizes), room.gpus - sum(size.gpus for size in sizes))
