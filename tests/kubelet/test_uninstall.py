"""What `helm uninstall` prints and leaves, also after an upgrade that has failed."""

import json

import pytest

from tests.support.daemon_pod import IMAGE, OUR_PODS
from tests.testbed.api import NRTS, PODS
from tests.testbed.cluster import Cluster
from tests.testbed.control_plane import MANIFESTS, NAMESPACE
from tests.testbed.image import build_image
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU, limits, pod, unbound
from tests.testbed.toolchain import helm
from tests.testbed.waiting import until, until_equal

pytestmark = pytest.mark.long
WEBHOOK = ("--set=webhook.enabled=true", "--set=webhook.replicas=1")
NO_QUANTITY = {"name": "a/slots", "countFrom": {"podShape": {"cpu": 2, "memory": "16GB"}}}
WRONG_CONFIG = ["--set=mock.enabled=true", f"--set-json=config.mock.resources={json.dumps([NO_QUANTITY])}"]
LEFTOVERS = (
    "clusterrolebindings,clusterroles,rolebindings,roles,serviceaccounts,secrets,services,pdb,"
    "validatingadmissionpolicybindings,validatingadmissionpolicies"
)
FORECAST = "1 waiting pod will fail without the webhook: Pod default/pair (1)."


@pytest.fixture(scope="module")
def cluster(root):
    """Helm reads a hook's log through kubelet, for which the test bed's API server has no certificate."""
    archive = build_image(f"docker.io/library/{IMAGE}")
    made = Cluster(
        nodeStatusUpdateFrequency="1s",
        authentication={"anonymous": {"enabled": True}},
        authorization={"mode": "AlwaysAllow"},
    )
    made.api_server_flags.append("--kubelet-preferred-address-types=InternalIP")
    with made, Plugin(made.kubelet_dir, GPU, {"gpu-0": [0], "gpu-1": [1]}):
        made.load_image(archive)
        yield made


@pytest.fixture
def bed(cluster):
    yield cluster
    print(cluster.kubectl("-n", NAMESPACE, "get", "pods"))
    run_helm(cluster, "uninstall", "topo-updater", "--no-hooks", "--ignore-not-found")
    # A failed upgrade that switches the webhook off leaves these, as install.md says.
    ours = ("-n", NAMESPACE, "--selector=app.kubernetes.io/name=topo-updater-webhook")
    cluster.kubectl("delete", *ours, "deployments", "--cascade=foreground")
    cluster.kubectl("delete", *ours, LEFTOVERS)
    cluster.kubectl("delete", "-n", NAMESPACE, "jobs", "--all")
    cluster.remove_pods()
    until(lambda: not cluster.api.get(OUR_PODS)["items"])
    cluster.api.delete(NRTS)


def run_helm(bed, *arguments):
    """Returns all that the user sees."""
    flags = [f"--kubeconfig={bed.admin_kubeconfig}", f"--namespace={NAMESPACE}"]
    result = bed.launcher.run(helm(), *flags, *arguments)
    return result.stdout + result.stderr


def upgrade(bed, *arguments):
    """The test bed has no registry, so an image that the node lacks fails at once."""
    release = ("topo-updater", MANIFESTS / "chart", "--create-namespace", "--set=image.pullPolicy=Never")
    return run_helm(bed, "upgrade", "--install", *release, "--wait", *arguments)


def fail_an_upgrade(bed, *wrong):
    with pytest.raises(OSError, match="UPGRADE FAILED"):
        upgrade(bed, *WEBHOOK, *wrong)
    assert "STATUS: failed" in run_helm(bed, "status", "topo-updater")


def labels_of_all_pods(bed):
    return bed.kubectl("get", "pods", "-A", "--show-labels")


def hold_a_pod_back(bed):
    """The node has one GPU in each zone."""
    manifest = unbound(pod("pair", limits(gpu=2)))
    until_equal(lambda: bed.api.amounts(GPU), [1, 1])
    until(lambda: "affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", manifest)["spec"])
    bed.api.call("POST", PODS, manifest)
    until(lambda: "blocks." in labels_of_all_pods(bed))


def assert_uninstalls(bed, forecast):
    assert forecast in run_helm(bed, "uninstall", "topo-updater")
    assert "blocks." not in labels_of_all_pods(bed)
    assert not bed.kubectl("get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "-oname")
    assert "-uninstall" not in bed.kubectl("get", "clusterroles,clusterrolebindings", "-oname")


def test_helm_prints_how_many_pods_will_fail_and_they_do(bed):
    upgrade(bed, *WEBHOOK)
    hold_a_pod_back(bed)
    assert_uninstalls(bed, FORECAST)
    until_equal(lambda: bed.api.get(f"{PODS}/pair")["status"].get("reason"), "TopologyAffinityError")


@pytest.mark.parametrize(
    "wrong",
    [
        ["--set=image.tag=wrong", "--set=webhook.nodeSelector.pool=wrong", "--timeout=5s"],
        ["--set=webhook.enabled=false", *WRONG_CONFIG],
    ],
    ids=["image and nodes", "while switching it off"],
)
def test_it_works_after_a_failed_upgrade(bed, wrong):
    upgrade(bed, *WEBHOOK)
    hold_a_pod_back(bed)
    fail_an_upgrade(bed, *wrong)
    assert_uninstalls(bed, FORECAST)


def test_it_works_after_a_failed_upgrade_that_was_to_add_the_webhook(bed):
    upgrade(bed)
    fail_an_upgrade(bed, *WRONG_CONFIG)
    assert_uninstalls(bed, "0 waiting pods will fail")


def test_it_works_once_the_image_from_before_the_upgrade_is_gone(bed):
    images = ("ctr", "-n", "k8s.io", "images")
    bed.on_node(*images, "tag", f"docker.io/library/{IMAGE}", "docker.io/library/topo-updater:older")
    upgrade(bed, *WEBHOOK, "--set=image.tag=older")
    upgrade(bed, *WEBHOOK)
    bed.on_node(*images, "remove", "docker.io/library/topo-updater:older")
    assert_uninstalls(bed, "0 waiting pods will fail")
