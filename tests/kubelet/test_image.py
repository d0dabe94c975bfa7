"""The image, deployed from manifests/, from the chart, and in the place of NFD's."""

import io
import json
import shutil
import struct
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import count

import pytest
import yaml

from tests.support.cluster import config_map, grant, rule, set_metadata
from tests.support.daemon_pod import IMAGE, OUR_PODS, exec_in_pod, rolled_out, run_helm
from tests.support.snapshots import DATA
from tests.support.token import CONFIG, assert_confined
from tests.testbed.api import NODE, NRTS, PODS, attributes
from tests.testbed.archives import ARCHITECTURE
from tests.testbed.cluster import Cluster
from tests.testbed.control_plane import MANIFESTS, NAMESPACE
from tests.testbed.image import build_image
from tests.testbed.karpenter import KINDS, install_kind
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU, burstable, limits, pod, unbound
from tests.testbed.waiting import until, until_equal
from tests.testbed.webhook import AMPLE_TIMEOUT

GPUS = {"gpu-0": [0], "gpu-1": [1], "gpu-2": [1], "gpu-3": [1]}
REGISTER = "hami.io/node-nvidia-register"
FUSE = {"name": "example/fuse", "count": 100, "devices": [{"path": "/dev/fuse"}]}


@pytest.fixture(scope="module")
def cluster(root):
    archive = build_image(f"docker.io/library/{IMAGE}")
    with Cluster(nodeStatusUpdateFrequency="1s") as made:
        made.load_image(archive)
        yield made


@pytest.fixture
def bed(cluster):
    yield cluster
    cluster.api.delete(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets")
    until(lambda: not cluster.api.get(OUR_PODS)["items"])
    cluster.remove_pods()
    shipped = yaml.safe_load_all((MANIFESTS / "mock/topo-updater.yaml").read_text())
    leftovers = yaml.safe_dump_all(one for one in shipped if one["kind"] != "Namespace")
    cluster.kubectl("delete", "--ignore-not-found", "-f-", stdin=leftovers)
    cluster.kubectl("delete", "--ignore-not-found", "-k", MANIFESTS / "crd")


def test_the_plain_manifests(bed):
    bed.kubectl("apply", "-k", MANIFESTS)
    daemon_pod = rolled_out(bed)
    with Plugin(bed.kubelet_dir, GPU, GPUS) as plugin:
        until_equal(lambda: bed.api.amounts(GPU), [1, 3], 20)
        bed.run_pod(pod("trainer", limits(4, 2)))
        plugin.set_unhealthy(["gpu-0"])
        until_equal(lambda: (bed.api.amounts(GPU), bed.api.amounts("cpu")), ([0, 1], [14, 12]), 20)
        doctor = exec_in_pod(bed, "topo-updater", "doctor")
        assert doctor.returncode == 0 and "ok       published-object" in doctor.stdout, doctor.stdout
    (log,) = (bed.folder / "var/log/pods").glob(
        f"{NAMESPACE}_{daemon_pod['metadata']['name']}_*/topo-updater/0.log"
    )
    warnings = [line for line in log.read_text().splitlines() if '"warning"' in line]
    assert [line for line in warnings if "429" not in line] == []  # a new CRD answers 429 for a moment

    bed.kubectl("apply", "-k", MANIFESTS / "mock")
    bed.apply(
        config_map(
            f"{NAMESPACE}/topo-updater", **{"config.yaml": json.dumps({"mock": {"resources": [FUSE]}})}
        )
    )
    bed.kubectl("-n", NAMESPACE, "rollout", "restart", "daemonset/topo-updater")
    rolled_out(bed)
    until_equal(lambda: bed.api.allocatable("example/fuse"), "100")
    bed.run_pod(pod("with", {"example/fuse": 1}, script="test -c /dev/fuse"), "Succeeded")
    bed.run_pod(pod("without", script="test -c /dev/fuse"), "Failed")


def mock_values(**mock):
    return ["--set=mock.enabled=true", f"--set-json=config={json.dumps({'mock': mock})}"]


@pytest.mark.long
def test_a_config_that_the_daemon_would_refuse_fails_helm_and_changes_nothing(bed):
    def slots(memory):
        shape = {"cpu": 2, "memory": memory}
        return mock_values(resources=[{"name": "a/slots", "countFrom": {"podShape": shape}}])

    def live_config():
        return bed.kubectl(
            "-n", NAMESPACE, "get", "configmap", "topo-updater", "--ignore-not-found", "-oyaml"
        )

    upgrade = ("upgrade", "--install", "--create-namespace", "topo-updater", MANIFESTS / "chart")
    with pytest.raises(OSError, match="check-config"):
        run_helm(bed, *upgrade, *slots("16GB"))
    (failed,) = bed.api.get(OUR_PODS)["items"]
    assert (
        "'16GB' is not a quantity"
        in failed["status"]["containerStatuses"][0]["state"]["terminated"]["message"]
    )
    assert not live_config()

    run_helm(bed, *upgrade, *slots("16Gi"))
    rolled_out(bed)
    before = live_config()
    with pytest.raises(OSError, match="check-config"):
        run_helm(bed, *upgrade, *slots("16GB"))
    assert live_config() == before
    run_helm(bed, *upgrade, *mock_values(resources=[]))
    until_equal(lambda: bed.api.allocatable("a/slots"), None, 120)
    run_helm(bed, "uninstall", "topo-updater")


def test_a_default_upgrade_on_a_full_node_evicts_nothing_and_fails_no_pod(bed):
    shares = {"example.com/seats": 1, "nvidia.com/gpumem": 1024, "nvidia.com/gpucores": 10}
    values = mock_values(hami={}, resources=[{"name": "example.com/seats", "count": 30}])
    set_metadata(bed, annotations={REGISTER: "GPU-a,10,8192,100,NVIDIA-Tesla P4,0,true:"})
    run_helm(bed, "install", "topo-updater", MANIFESTS / "chart", "--create-namespace", *values)
    before = rolled_out(bed)
    with Plugin(bed.kubelet_dir, "nvidia.com/gpu", {"card-0": None}):
        until_equal(lambda: [*map(bed.api.allocatable, shares)], ["30", "8192", "100"], 30)
    bed.run_pod(pod("in-app", shares))
    bed.run_pod(pod("in-init", {}, init=[shares]))
    all_but_ours = int(bed.api.allocatable("cpu")) * 1000 - 10
    bed.run_pod(burstable("filler", cpu=f"{all_but_ours}m"))

    run_helm(bed, "upgrade", "topo-updater", MANIFESTS / "chart", *values, "--set=flags.sleep-interval=30s")
    until(lambda: before["metadata"]["uid"] not in str(bed.api.get(OUR_PODS)["items"]))
    bed.run_pod(pod("in-the-gap", shares))
    rolled_out(bed)

    # A container whose start kubelet's end interrupts can run on unknown to it, and keep the daemon's port.
    # So kubelet restarts in a gap of its own, in which nothing starts.
    nowhere = {"spec": {"template": {"spec": {"nodeSelector": {"no": "such"}}}}}
    bed.api.call("PATCH", f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/topo-updater", nowhere)
    until(lambda: not bed.api.get(OUR_PODS)["items"])
    bed.restart_kubelet()
    bed.run_pod(pod("after-restart", shares))
    assert {"in-app", "in-init", "filler", "in-the-gap", "after-restart"} <= bed.listed_pods().keys()
    set_metadata(bed, annotations={REGISTER: None})
    run_helm(bed, "uninstall", "topo-updater")


@pytest.mark.long
def test_the_chart_installs_upgrades_with_surge_under_churn_and_uninstalls(bed):
    values = ["--set=mock.surge=true", *mock_values(resources=[FUSE])]
    run_helm(bed, "install", "topo-updater", MANIFESTS / "chart", "--create-namespace", *values)
    before = rolled_out(bed)
    until_equal(lambda: bed.api.allocatable("example/fuse"), "100")
    bed.run_pod(pod("resident", {"example/fuse": 1}))
    stop, verdicts = threading.Event(), []

    def churn():
        for name in (f"churn-{number}" for number in count()):
            verdicts.append(bed.verdict(pod(name, {"example/fuse": 1})))
            bed.remove_pod(name)
            if stop.is_set():
                return

    (thread := threading.Thread(target=churn)).start()
    run_helm(bed, "upgrade", "topo-updater", MANIFESTS / "chart", *values, "--set=flags.sleep-interval=30s")
    after = rolled_out(bed)
    stop.set()
    thread.join()
    assert after["metadata"]["name"] != before["metadata"]["name"] and "admitted" in verdicts
    bed.run_pod(pod("afterwards", {"example/fuse": 1}))
    assert bed.phase("resident") == "Running"
    run_helm(bed, "uninstall", "topo-updater")
    until(lambda: not bed.api.get(OUR_PODS)["items"])
    assert bed.api.nrt()


@pytest.mark.parametrize("mount", ["root", pytest.param("sockets", marks=pytest.mark.long)])
def test_the_pod_and_its_token_reach_nothing_that_is_not_theirs(bed, mount):
    def start_pod_with_a_secret(name):
        manifest = pod(name, limits(1))
        manifest["spec"]["volumes"] = [{"name": "s", "secret": {"secretName": "s"}}]
        manifest["spec"]["containers"][0]["volumeMounts"] = [{"name": "s", "mountPath": "/s"}]
        bed.run_pod(manifest)

    bed.apply(
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "PRIVATE KEY"}}
    )
    bed.put("var/lib/kubelet/plugins/csi/globalmount/data", "PRIVATE KEY")
    start_pod_with_a_secret("earlier")
    run_helm(
        bed,
        "install",
        "topo-updater",
        MANIFESTS / "chart",
        "--create-namespace",
        "--set=mock.enabled=true",
        f"--set=kubelet.mount={mount}",
        f"--set-json=config={CONFIG}",
    )
    rolled_out(bed)
    start_pod_with_a_secret("later")
    until_equal(lambda: bed.api.amounts("cpu"), [12, 16])
    search = 'find "$0" -type f -exec grep -l "PRIVATE KEY" {} +'
    on_the_host = bed.launcher.run("sh", "-c", search, "/var/lib/kubelet").stdout
    assert [on_the_host.count(part) for part in ("/pods/", "/plugins/", "/pki/")] == [2, 1, 1]
    attempts = "cd /host-var/lib/kubelet; umount pods || touch pods/x || touch x || echo refused"
    for name in ("topo-updater", "copier") if mount == "root" else ("topo-updater",):
        assert exec_in_pod(bed, "sh", "-c", search, "/host-var", name=name).stdout == ""
        assert exec_in_pod(bed, "sh", "-c", attempts, name=name).stdout == "refused\n"
    doctor = exec_in_pod(bed, "topo-updater", "doctor")
    assert doctor.returncode == 0, doctor.stdout
    bed.remove_pods()  # which hangs if we keep their volumes mounted
    until_equal(lambda: bed.api.amounts("cpu"), [14, 16], 20)
    assert_confined(
        bed, exec_in_pod(bed, "cat", "/var/run/secrets/kubernetes.io/serviceaccount/token").stdout
    )
    run_helm(bed, "uninstall", "topo-updater")


def test_the_daemon_counts_exactly_and_sees_no_credential_in_kubelets_root(bed):
    def leave_credentials(*names):
        for name in names:
            bed.put(f"var/lib/kubelet/{name}", "a-clouds-token", 0o644)

    leave_credentials("kubeconfig", "bootstrap-kubeconfig", "cloud/any-name")
    bed.kubectl("apply", "-k", MANIFESTS)
    daemon_pod = rolled_out(bed)
    leave_credentials("written-later")
    bed.run_pod(pod("shrinking", limits(2), init=[limits(6)]))
    until_equal(lambda: bed.api.amounts("cpu"), [8, 16])  # only cpu_manager_state has four of the six
    search = 'find /host-[!s]* -type f -exec grep -l "$0" {} +'
    assert exec_in_pod(bed, "sh", "-c", search, "a-clouds-token").stdout == ""
    assert "/config.yaml" in exec_in_pod(bed, "sh", "-c", search, "KubeletConfiguration").stdout

    def refuses_exec(container):
        # The test bed's API server cannot reach kubelet, so a command that the policy allows fails too.
        with pytest.raises(OSError, match="kubectl") as failure:
            bed.kubectl("-n", NAMESPACE, "exec", daemon_pod["metadata"]["name"], "-c", container, "--", "id")
        return "sees kubelet's credentials" in str(failure.value)

    others = [one["name"] for one in daemon_pod["spec"]["initContainers"]]
    assert all(map(refuses_exec, others)) and not refuses_exec("topo-updater")
    assert not any(one["restartCount"] for one in rolled_out(bed)["status"]["initContainerStatuses"])


@pytest.mark.long
def test_it_starts_where_kubelet_keeps_its_keys_elsewhere(bed):
    (bed.kubelet_dir / "pki").rename(bed.folder / "pki")
    bed.kubectl("apply", "-k", MANIFESTS)
    rolled_out(bed)
    shutil.copytree(bed.folder / "pki", bed.kubelet_dir / "pki", dirs_exist_ok=True)


NFD_ROLES = {
    "newer": [
        rule("topology.node.k8s.io", "noderesourcetopologies", "create patch"),
        rule("", "pods", "get list watch"),
        rule("", "nodes/configz", "get"),
    ],
    "older": [
        rule("topology.node.k8s.io", "noderesourcetopologies", "create get update"),
        rule("", "pods nodes/proxy", "get"),
    ],
}


@pytest.mark.parametrize("role", ["newer", pytest.param("older", marks=pytest.mark.long)])
def test_in_the_place_of_nfds_updater(bed, role):
    bed.install_crd()
    left = json.loads((DATA / "recordings/nfd-object.json").read_text())
    owner = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "name": "default",
        "uid": bed.api.get("/api/v1/namespaces/default")["metadata"]["uid"],
    }
    left["metadata"] = {"name": NODE, "ownerReferences": [owner]}
    bed.kubectl(
        "apply",
        "--server-side",
        "--field-manager=node-feature-discovery-topology-updater",
        "-f-",
        stdin=json.dumps(left),
    )
    grant(bed, "nfd", rule("", "nodes", "get list"), rule("", "namespaces", "get"), *NFD_ROLES[role])
    bed.apply(
        config_map(f"{NAMESPACE}/nfd", **{"nfd-topology-updater.conf": "excludeList: {'*': [hugepages-2Mi]}"})
    )
    bed.kubectl(
        "-n",
        NAMESPACE,
        "apply",
        "-f-",
        stdin=(DATA / "nfd-daemonset.yaml").read_text().replace("IMAGE", IMAGE),
    )
    daemon_pod = rolled_out(bed, "nfd")
    until_equal(lambda: [one["kind"] for one in bed.api.nrt()["metadata"]["ownerReferences"]], ["Node"])
    assert bed.api.amounts("hugepages-2Mi") == [None, None]
    assert attributes(bed.api.nrt())["nodeTopologyPodsFingerprintMethod"] == "all"
    bed.restart_kubelet()
    with Plugin(bed.kubelet_dir, GPU, GPUS):
        bed.run_pod(pod("marker"))
        bed.run_pod(pod("trainer", limits(4, 2)))
        until_equal(lambda: bed.api.amounts(GPU), [1, 1], 30)
        bed.api.delete(NRTS)
        bed.remove_pod("trainer")
        until_equal(lambda: bed.api.amounts(GPU), [1, 3], 30)
    (log,) = (bed.folder / "var/log/pods").glob(f"{NAMESPACE}_{daemon_pod['metadata']['name']}_*/*/*.log")
    assert log.read_text().count("may not watch noderesourcetopologies") == 1


@pytest.mark.long
def test_the_image_builds_for_the_other_architecture(root):
    other, elf_machine = ("arm64", 183) if ARCHITECTURE == "amd64" else ("amd64", 62)
    with tarfile.open(build_image(f"localhost/{IMAGE}", other)) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        assert json.load(image.extractfile(manifest["Config"]))["architecture"] == other
        with tarfile.open(fileobj=io.BytesIO(image.extractfile(manifest["Layers"][-1]).read())) as layer:
            libraries = [layer.extractfile(one).read(20) for one in layer if one.name.endswith(".so")]
    assert len(libraries) > 4 and {struct.unpack_from("<H", head, 18)[0] for head in libraries} == {
        elf_machine
    }


@pytest.mark.long
def test_the_controller_runs_in_its_pod(bed):
    for kind in KINDS.items():
        install_kind(bed, *kind)
    for folder in ("default", "controller"):
        bed.kubectl("apply", "-k", MANIFESTS / folder)
    bed.kubectl("-n", NAMESPACE, "rollout", "status", "deployment/topo-updater-controller", "--timeout=120s")
    bed.kubectl("delete", "-k", MANIFESTS / "controller")


@pytest.mark.parametrize("is_switched_off_first", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_charts_webhook_through_install_upgrade_and_uninstall(bed, is_switched_off_first, tmp_path):
    # An answer that a loaded machine delays must not look like one that the upgrade has lost.
    chart = shutil.copytree(MANIFESTS / "chart", tmp_path / "chart")
    template = chart / "templates/webhook.yaml"
    template.write_text(
        template.read_text().replace("timeoutSeconds: 2\n", f"timeoutSeconds: {AMPLE_TIMEOUT}\n")
    )

    def roll_out(*values):
        release = ("topo-updater", chart, "--create-namespace", "--set=webhook.enabled=true")
        run_helm(bed, "upgrade", "--install", *release, *values)
        for workload in ("daemonset/topo-updater", "deployment/topo-updater-webhook"):
            bed.kubectl("-n", NAMESPACE, "rollout", "status", workload, "--timeout=240s")

    def submit(name):
        assert "affinity" in bed.api.call("POST", PODS, unbound(pod(name, limits(gpu=2))))["spec"]

    def reason(name):
        return bed.api.get(f"{PODS}/{name}")["status"]["conditions"][0]["reason"]

    def has_labels():
        return "blocks." in bed.kubectl("get", "pods", "-A", "--show-labels")

    def gets_term():
        return (
            "affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", unbound(pod("p", limits(gpu=2))))["spec"]
        )

    with Plugin(bed.kubelet_dir, GPU, GPUS):
        roll_out()
        bed.run_pod(pod("trainer", limits(gpu=2)))
        until_equal(lambda: bed.api.amounts(GPU), [1, 1])
        until(gets_term)
        submit("first")
        until_equal(lambda: reason("first"), "Unschedulable")

        with ThreadPoolExecutor() as threads:
            upgrade = threads.submit(roll_out, "--set=webhook.podAnnotations.changed=yes")
            answers = []
            while not wait([upgrade], timeout=0.2).done:
                answers.append(gets_term())
            upgrade.result()
        assert answers and all(answers)
        bed.remove_pod("trainer")
        until_equal(lambda: bed.phase("first"), "Running")
        submit("second")
        until_equal(lambda: (reason("second"), has_labels()), ("Unschedulable", True))

        if is_switched_off_first:
            run_helm(bed, "upgrade", "topo-updater", chart, "--set=webhook.enabled=false")
            assert not has_labels()
        run_helm(bed, "uninstall", "topo-updater")
        assert not has_labels()
        assert not bed.kubectl(
            "get", "mutatingwebhookconfigurations,validatingwebhookconfigurations", "-oname"
        )
        assert bed.phase("first") == "Running"
        until(lambda: bed.api.get(f"{PODS}/second")["spec"].get("nodeName"))
