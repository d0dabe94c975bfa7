"""The end of the demo: a Deployment that fits the node's totals and no zone, without and with the webhook."""

import time
from collections import Counter

from tests.testbed.api import PODS, Json
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.pods import GPU, deployment, limits, pod, unbound
from tests.testbed.waiting import until, until_equal

_COMMAND = ["webhook", "--url=https://127.0.0.1:9443", "--port=8081"]
_EVENTS = "/api/v1/namespaces/default/events?fieldSelector=reason=WaitingForZone"
_DEPLOYMENT = "/apis/apps/v1/namespaces/default/deployments/server"
_ITS_PODS = f"{PODS}?labelSelector=app%3Dserver"


def _states(bed: Cluster) -> Counter[str]:
    statuses = (one["status"] for one in bed.api.get(_ITS_PODS)["items"])
    return Counter(one.get("reason", one["phase"]) for one in statuses)


def _show(bed: Cluster) -> None:
    print("   Its pods: " + ", ".join(f"{count} {state}" for state, count in sorted(_states(bed).items())))


def show_webhook(bed: Cluster) -> None:
    """The pod `trainer` is running, and each zone has one free GPU."""
    server = pod("server", limits(gpu=2))
    print("\nA Deployment asks for two GPUs. The node has two free, but one in each zone.")
    until_equal(lambda: bed.api.allocatable(GPU), "4")
    bed.apply(deployment(server))
    until(lambda: _states(bed)["TopologyAffinityError"] >= 5)
    _show(bed)
    bed.api.delete(_DEPLOYMENT)
    until_equal(lambda: _states(bed), {})

    print(f"\ntopo-updater {' '.join(_COMMAND)}, and the same Deployment, unedited.")
    command = [TOPO_UPDATER, *_COMMAND, f"--kubeconfig={bed.admin_kubeconfig}"]
    with Exporter(bed.launcher, command, port=8081) as webhook:
        until(webhook.is_ready)
        until(lambda: "affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", unbound(server))["spec"])
        bed.apply(deployment(server))
        message = until(lambda: bed.api.get(_EVENTS)["items"][0]["message"])
        until(lambda: _first_pod(bed)["status"]["conditions"][0]["reason"] == "Unschedulable")
        _show(bed)
        print(f"   Its Event says: {message}")

        print("\nThe first pod goes, and leaves room in one zone.")
        bed.remove_pod("trainer")
        began = time.monotonic()
        until(lambda: _first_pod(bed)["spec"]["nodeName"], pause=0.005)
        print(f"   {time.monotonic() - began:.2f} s after it has gone, the waiting pod is bound.")
        until(lambda: _states(bed)["Running"])
        _show(bed)


def _first_pod(bed: Cluster) -> Json:
    return bed.api.get(_ITS_PODS)["items"][0]
