"""Static pods that have no mirror pod. The API server cannot tell their UIDs and requests."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from topo_updater.topology.snapshot import STATIC_POD_PRIORITY, Pod, Snapshot


def lacks_mirror_pod(pod: Pod, node_name: str) -> bool:
    """Whether it is such a pod. kubelet appends the node's name to that of a static pod."""
    return not pod.uid and pod.name.endswith(f"-{node_name}")


def identified_pods(snapshot: Snapshot) -> Iterator[Pod]:
    """The Snapshot's pods, with the UID and requests of each such pod taken from kubelet's state.

    The state has no pod names, so the containers' names and CPUs decide. If two pods are taken for each
    other, the node's amounts are still right.
    """
    state, known = snapshot.state, {pod.uid for pod in snapshot.pods}
    left = {uid: requests for uid, requests in sorted(state.static_requests.items()) if uid not in known}
    for pod in snapshot.pods:
        if left and lacks_mirror_pod(pod, snapshot.node_name):
            names = {one.name for one in pod.containers}
            cpus = {cpu for one in pod.containers for cpu in one.resources.cpus}
            held = {
                uid: (state.cpus or {}).get(uid, frozenset()) for uid in left if names <= left[uid].keys()
            }
            if alike := [uid for uid in held if state.cpus is None or cpus <= held[uid]]:
                uid = min(alike, key=lambda uid: (len(held[uid]), len(left[uid])))
                requests: Counter[str] = Counter()
                for name, amounts in sorted(left.pop(uid).items(), key=lambda item: item[0] not in names):
                    # A container that List does not name is an init container.
                    requests = requests + Counter(amounts) if name in names else requests | Counter(amounts)
                yield replace(pod, uid=uid, requests=requests, priority=STATIC_POD_PRIORITY)
                continue
        yield pod
