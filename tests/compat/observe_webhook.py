"""What a release's webhook stores on pods and objects. These outlive an upgrade, or meet it halfway."""

import tempfile
from contextlib import suppress
from pathlib import Path

from tests.testbed.api import NODE, PODS, ApiError
from tests.testbed.control_plane import ControlPlane
from tests.testbed.exporter import Exporter
from tests.testbed.pods import GPU, burstable, limits, pod, unbound, with_pod_level
from tests.testbed.processes import free_port
from tests.testbed.stand_in_kubelet import StandInKubelet
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import Webhooks

_NIC = "example.com/nic"
_SHAPES = [
    pod("best-effort"),
    burstable("burstable", cpu=4, memory="1Gi"),
    pod("one-gpu", limits(gpu=1)),
    pod("two-gpus", limits(gpu=2)),
    pod("two-gpus-beside-an-idle-container", limits(gpu=2), {}),
    pod("gpu-and-nic", {GPU: 1, _NIC: 1}),
    pod("pinned", limits(4)),
    pod("pinned-with-gpus", limits(8, 2, "16Gi")),
    pod("fractional-cpu", limits("1500m", 2)),
    pod("fractional-memory", limits(2, memory="6.4Gi")),
    pod("hugepages", limits(2) | {"hugepages-2Mi": "64Mi"}),
    pod("ephemeral-storage", limits(4) | {"ephemeral-storage": "1Gi"}),
    pod("large-then-small", limits(4, 1), limits(2)),
    pod("small-then-large", limits(2), limits(4, 1)),
    pod("pinned-beside-burstable", limits(4, 2), {}),
    pod("init", limits(2), init=[limits(6, 2)]),
    pod("sidecar", limits(2, 2), sidecars=[limits(1)]),
    with_pod_level(pod("pod-level", limits(gpu=2)), 4, "1Gi"),
    with_pod_level(pod("pod-level-and-pinned", limits(2, 2), {}), 4, "1Gi"),
]
_HOLDERS = {"left": ["g0", "g1", "g2"], "right": ["g4", "g5"]}
"""They leave one GPU free in zone 0, and two in zone 1."""
_ALLOCATABLE = {"cpu": "30", "memory": "57Gi", "pods": "110", GPU: "8"}


def observe_webhook(program):
    """Runs the daemon and the webhook on a real API server, and returns what the webhook has stored."""
    with (
        ControlPlane() as bed,
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        StandInKubelet(Path(folder)) as kubelet,
    ):
        bed.install_crd()
        bed.install_rbac()
        _fill_node(bed, kubelet)
        port = free_port()
        flags = [f"--node-name={NODE}", f"--kubeconfig={bed.admin_kubeconfig}", "--follow-up-writes=false"]
        command = [program, "run", *kubelet.flags, *flags, f"--port={port}", "--bind-address=127.0.0.1"]
        with Exporter(bed.launcher, command, port=port), Webhooks(bed, 1, program=program) as webhooks:
            webhooks.give_time()
            until_equal(lambda: bed.api.amounts(GPU), [1, 2])
            until(lambda: _affinity(bed, pod("probe", limits(gpu=2))))
            return {
                "terms": {manifest["metadata"]["name"]: _affinity(bed, manifest) for manifest in _SHAPES},
                "blocked": _deny_a_pod(bed),
                "inFlight": _allow_a_pod(bed),
            }


def _fill_node(bed, kubelet):
    capacity = _ALLOCATABLE | {"cpu": "32"}
    status = {"capacity": capacity, "allocatable": _ALLOCATABLE, "nodeInfo": {"kubeletVersion": "v1.34.3"}}
    bed.api.call(
        "POST",
        "/api/v1/nodes",
        {"metadata": {"name": NODE, "labels": {"kubernetes.io/hostname": NODE}}, "status": status},
    )
    kubelet.configure(
        topologyManagerPolicy="single-numa-node", cpuManagerPolicyOptions={"full-pcpus-only": "true"}
    )
    kubelet.set_devices({GPU: {f"g{number}": [number // 4] for number in range(8)}})
    for name, gpus in _HOLDERS.items():
        manifest = pod(name, limits(gpu=len(gpus)))
        manifest["spec"]["containers"][0]["name"] = "app"  # as the stand-in lists it
        bed.api.call("POST", PODS, manifest)
        bed.api.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
        kubelet.admit(name, devices={GPU: gpus})


def _affinity(bed, manifest):
    return bed.api.call("POST", f"{PODS}?dryRun=All", unbound(manifest))["spec"].get("affinity")


def _is_bound(bed, name):
    with suppress(ApiError):
        binding = {"metadata": {"name": name}, "target": {"name": NODE}}
        return bool(bed.api.call("POST", f"{PODS}/{name}/binding", binding))
    return False


def _deny_a_pod(bed):
    """The labels of the pods in its way, and the object that they were true for."""

    def labels():
        found = {one["metadata"]["name"]: one["metadata"].get("labels") for one in bed.api.get(PODS)["items"]}
        return {name: labels for name, labels in found.items() if labels}

    bed.api.call("POST", PODS, unbound(pod("three", limits(gpu=3))))
    assert not _is_bound(bed, "three")
    return {"labels": until(labels), "object": bed.api.nrt() | {"metadata": {"name": NODE}}}


def _allow_a_pod(bed):
    """The annotation on the object, and the UID of the pod that it names."""
    uid = bed.api.call("POST", PODS, unbound(pod("pair", limits(gpu=2))))["metadata"]["uid"]
    until(lambda: _is_bound(bed, "pair"))
    annotation = bed.api.nrt()["metadata"]["annotations"]["topo-updater.io/in-flight"]
    return {"annotation": annotation, "podUid": uid}
