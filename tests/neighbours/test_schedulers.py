"""Kueue, the descheduler, HAMi's scheduler, and one with NodeResourceTopologyMatch."""

import json

from tests.support.cluster import events
from tests.support.workloads import deploy, fragment, gpu_pod, pods_of, running_pod
from tests.testbed import peers
from tests.testbed.api import PODS
from tests.testbed.pods import GPU, deployment, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.worker import Worker, start_workers

HOSTNAME = "kubernetes.io/hostname"


def kueue_object(kind, spec):
    return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": "gpus"}, "spec": spec}


def submit_through_kueue(bed, peer, *, by_topology=False):
    """Creates a Job whose one pod asks for two GPUs, and returns its path."""
    bed.stack.enter_context(peers.kueue(bed, *peer("kueue")))
    flavor = {"name": "gpus", "resources": [{"name": GPU, "nominalQuota": 8}]}
    quota = {"namespaceSelector": {}, "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}]}
    with_topology = {"nodeLabels": {"kubernetes.io/os": "linux"}, "topologyName": "gpus"}
    bed.apply(
        kueue_object("Topology", {"levels": [{"nodeLabel": HOSTNAME}]}),
        kueue_object("ResourceFlavor", with_topology if by_topology else {}),
        kueue_object("ClusterQueue", quota),
        kueue_object("LocalQueue", {"clusterQueue": "gpus"}),
    )
    spec = unbound(gpu_pod("pair", 2))["spec"]
    spec["containers"][0]["command"] = ["true"]
    annotations = {"kueue.x-k8s.io/podset-required-topology": HOSTNAME} if by_topology else {}
    job = {
        "metadata": {"name": "pair", "labels": {"kueue.x-k8s.io/queue-name": "gpus"}},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"annotations": annotations}, "spec": spec}},
    }
    jobs = "/apis/batch/v1/namespaces/default/jobs"
    assert bed.api.call("POST", jobs, job)["spec"]["suspend"]
    return f"{jobs}/pair"


def test_kueue_admits_a_job_that_then_waits_for_a_zone_and_runs(bed, peer):
    fragment(bed)
    job = submit_through_kueue(bed, peer)
    until(lambda: events(bed, "WaitingForZone"))
    bed.remove_pod("right")
    until_equal(lambda: bed.api.get(job)["status"].get("succeeded"), 1)
    workloads = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads"
    until(lambda: "'Finished'" in str(bed.api.get(workloads)["items"][0]["status"]))


def test_a_pod_that_kueue_has_pinned_to_a_split_node_waits_there_and_does_not_fail(bed, peer):
    """Topology Aware Scheduling takes the fullest node by its totals. Without us, each retry fails there."""
    start_workers(bed.stack, [Worker(bed, 1)])
    fragment(bed)
    job = submit_through_kueue(bed, peer, by_topology=True)
    until(lambda: events(bed, "WaitingForZone"))
    (waiting,) = bed.api.get(f"{PODS}?labelSelector=job-name=pair")["items"]
    assert waiting["spec"]["nodeSelector"][HOSTNAME] == "worker-0"
    bed.remove_pod("right")
    until_equal(lambda: bed.api.get(job)["status"].get("succeeded"), 1)


def test_the_descheduler_evicts_no_pod_that_runs_beside_a_blocking_pod_of_its_shape(bed, peer):
    (second,) = start_workers(bed.stack, [Worker(bed, 1)])  # it does nothing in a cluster of one node
    second.load_busybox()
    on_first_node = {"nodeSelector": {HOSTNAME: "worker-0"}}
    for name, gpus in {"pair": 2, "single": 1, "three": 3}.items():
        deploy(bed, name, gpus, **on_first_node)
        running_pod(bed, name)
    deploy(bed, "waiting", 2, **on_first_node)
    until(lambda: events(bed, "WaitingForZone"))
    # Whichever pod is chosen, this makes sure that one beside `pair` has the label too.
    blocker = next(stored for stored in bed.api.get(PODS)["items"] if "blocks." in str(stored["metadata"]))
    label = next(key for key in blocker["metadata"]["labels"] if key.startswith("blocks."))
    for replica in bed.webhooks.replicas:
        replica.kill()
    bed.kubectl("label", "pods", "--selector=app=three", f"{label}=by-hand", "--overwrite")

    def uids():
        return {stored["metadata"]["uid"] for stored in bed.api.get(PODS)["items"]}

    before = uids()
    assert "totalEvicted=0" in peers.deschedule(bed, *peer("descheduler")).stderr
    assert uids() == before

    # It is the term's `namespaces` that saves the pod.
    affinity = pods_of(bed, "pair")[0]["spec"]["affinity"]
    del affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0]["namespaces"]
    unprotected = deployment(gpu_pod("unprotected", 0, affinity=affinity))
    unprotected["spec"]["template"]["spec"]["nodeName"] = "worker-0"
    bed.apply(unprotected)
    running_pod(bed, "unprotected")
    assert 'Evicted pod" pod="default/unprotected-' in peers.deschedule(bed, *peer("descheduler")).stderr


def test_pods_of_the_nrt_scheduler_are_left_alone_and_count_as_holders(bed, peer):
    peers.start_nrt_scheduler(bed, peer("nrt-scheduler")[0], peers.nrt_cache(2))

    def create_theirs(name, gpus):
        stored = bed.api.call("POST", PODS, unbound(gpu_pod(name, gpus), peers.NRT_SCHEDULER))
        assert "affinity" not in stored["spec"]

    for name in ("left", "right"):
        create_theirs(name, 3)
        until_equal(lambda name=name: bed.phase(name), "Running")
    create_theirs("their-pair", 2)
    until(lambda: "cannot align" in bed.kubectl("events", "--for=pod/their-pair"))
    deploy(bed, "our-pair", 2)
    until(lambda: events(bed, "WaitingForZone"))
    assert bed.webhooks.metric("labels") == len(bed.webhooks.replicas)
    bed.remove_pod("right")
    running_pod(bed, "our-pair")
    until_equal(lambda: bed.phase("their-pair"), "Running")


def test_pods_of_hamis_scheduler_are_left_alone_and_count_as_holders(bed, peer):
    def annotate(**annotations):
        bed.api.call("PATCH", "/api/v1/nodes/worker-0", {"metadata": {"annotations": annotations}})

    card = {"count": 1, "devmem": 81559, "devcore": 100, "type": "NVIDIA-H100", "health": True}
    cards = [card | {"id": f"gpu-{index}", "index": index, "numa": index // 4} for index in range(8)]
    annotate(**{"hami.io/node-nvidia-register": json.dumps(cards)})
    bed.stack.enter_context(peers.hami_scheduler(bed, peer("hami-scheduler")[0]))
    for name in ("left", "right"):
        manifest = unbound(gpu_pod(name, 3)) | {"metadata": {"name": name, "labels": {"hami": "yes"}}}
        until(lambda sent=manifest: "hami-scheduler" in str(bed.api.call("POST", f"{PODS}?dryRun=All", sent)))
        assert "topo-updater" not in str(bed.api.call("POST", PODS, manifest)["spec"])
        until_equal(lambda name=name: bed.phase(name), "Running", 120)
        annotate(**{"hami.io/mutex.lock": None})  # as HAMi's device plugin would
    deploy(bed, "our-pair", 2)
    until(lambda: events(bed, "WaitingForZone"))
    bed.remove_pod("right")
    assert running_pod(bed, "our-pair")
