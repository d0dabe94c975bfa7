"""Why the real kubelet refused a pod, as seen from a laptop."""

import json
import re

from tests.support.cluster import events, grant, rule
from tests.testbed.api import NODE, PODS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.pods import GPU, limits, pod, unbound
from tests.testbed.toolchain import REPO
from tests.testbed.waiting import until, until_equal


def without_time(text):
    return re.sub(r"\d{4}-\S+Z", "", text)


def in_docs(command):
    page = (REPO / "docs/troubleshooting.md").read_text()
    return without_time(re.search(rf"(?s)\$ kubectl topo {command}\n(.*?)```", page)[1])


def test_the_cause_outlasts_the_neighbours_and_needs_only_the_pods_namespace(node, bed):
    def topo(*words, kubeconfig=bed.admin_kubeconfig):
        """An empty folder covers kubelet's."""
        hidden = ["unshare", "-m", "sh", "-ec", 'mount -n -t tmpfs none /var/lib/kubelet; exec "$@"', "-"]
        command = [*hidden, "kubectl", "topo", *words, f"--kubeconfig={kubeconfig}"]
        return bed.launcher.run(
            *command, env={"PATH": f"{TOPO_UPDATER.parent}:{bed.launcher.environment['PATH']}"}, check=False
        )

    node.plugin(GPU, {f"gpu-{index}": [index // 4] for index in range(8)})
    daemon = node.start()
    for name in ("trainer", "server"):
        bed.run_pod(pod(name, limits(gpu=3)))
    assert bed.verdict(pod("next", limits(gpu=2))) == "TopologyAffinityError"
    bed.api.call("POST", PODS, unbound(pod("waiting", limits(gpu=2)), "nobody"))
    until_equal(lambda: topo("nodes").stdout, in_docs("nodes"))
    bed.remove_pods("trainer", "server", "waiting")
    cause = f"Free then: node-0 1 {GPU}; node-1 1 {GPU}. Held by: trainer (3), server (3)"
    until(lambda: cause in bed.kubectl("describe", "pod", "next"))
    assert daemon.metric('topo_updater_refusals_total{reason="TopologyAffinityError"}') == 1
    assert daemon.metric("topo_updater_refusals_unpredicted_total") == 0

    until_equal(lambda: without_time(topo("explain", "pod/next").stdout), in_docs("explain pod/next"))
    report = json.loads(topo("explain", "pod/next", "-ojson").stdout)
    assert (report["refusal"]["reason"], report["nodes"][0]["node"]) == ("TopologyAffinityError", NODE)
    assert cause in report["refusal"]["cause"] and report["nodes"][0]["pods"][0]["schedulable"]

    token = grant(bed, "developer", rule("", "pods events", "get list"))
    bed.kubectl("delete", "clusterrolebinding", "developer")
    bed.kubectl(
        "create", "rolebinding", "own", "--clusterrole=developer", "--serviceaccount=topo-updater:developer"
    )
    text = until(
        lambda: " ".join(
            topo("explain", "pod/next", kubeconfig=bed.kubeconfig("developer", token)).stdout.split()
        )
    )
    assert (
        cause in text and "Where it would fit now is not known: you may not list the cluster's nodes" in text
    )


def test_the_event_names_the_scheduler_that_the_webhook_passes_over(node, bed):
    node.plugin(GPU, {f"gpu-{index}": [index // 4] for index in range(8)})
    node.start()
    for name in ("left", "right"):
        bed.run_pod(pod(name, limits(gpu=3)))
    until_equal(lambda: bed.api.amounts(GPU), [1, 1])
    bed.api.call("POST", PODS, unbound(pod("packed", limits(gpu=2)), "example.com/packing"))
    bed.api.call("POST", f"{PODS}/packed/binding", {"metadata": {"name": "packed"}, "target": {"name": NODE}})
    (message,) = until(lambda: [text for text in events(bed, "AdmissionExplained") if "packing" in text])
    assert "its scheduler example.com/packing is not in `webhook.schedulers`" in message
    assert message.index("with the webhook") < message.index("topo-updater slots")


def test_a_starting_kubelet_refuses_a_pod_for_the_cpus_of_ended_pods_and_the_event_says_so(node, bed):
    daemon = node.start()
    for name in ("left", "right"):
        bed.run_pod(pod(name, limits(12)))
    bed.stop("kubelet")
    for name in ("left", "right"):
        bed.api.delete(f"{PODS}/{name}", grace=0)
    bed.api.call("POST", PODS, pod("early", limits(8)))
    bed.start_kubelet()
    (explained,) = until(
        lambda: [line for line in daemon.log_text().splitlines() if "explained a refusal" in line]
    )
    # If kubelet reports the refusal at once, the last scan before its restart explains it.
    assert "kubelet refused the pod while it was starting" in explained or "Held by: " in explained
    assert daemon.metric("topo_updater_refusals_unpredicted_total") == 0
    assert bed.verdict(pod("again", limits(8))) == "admitted"
