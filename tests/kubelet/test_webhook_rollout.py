"""The replicas in their own pods, as each tool installs, upgrades and rolls them back."""

import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import pytest
import yaml

from hack.generate_manifests import render
from tests.support.daemon_pod import IMAGE, OUR_PODS
from tests.support.token import is_allowed
from tests.testbed import toolchain
from tests.testbed.api import NODE, PODS
from tests.testbed.cluster import Cluster
from tests.testbed.control_plane import MANIFESTS, NAMESPACE
from tests.testbed.image import build_image
from tests.testbed.pods import burstable, limits, pod, unbound
from tests.testbed.waiting import stays_equal, until, until_equal
from tests.testbed.webhook import AMPLE_TIMEOUT, CONFIGURATIONS, called_paths, has_secret_paths
from topo_updater.runtime import timings

pytestmark = pytest.mark.long
VALUES = ("--set=webhook.enabled=true", "--set=nodeSelector.no=daemon")
DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/topo-updater"
DEPLOYMENT = "deployment/topo-updater-webhook"


@pytest.fixture
def bed(root):
    archive = build_image(f"docker.io/library/{IMAGE}")
    with Cluster() as made:
        made.load_image(archive)
        made.kubectl("create", "namespace", NAMESPACE)
        yield made
        for log in (made.folder / "var/log/pods").glob(f"{NAMESPACE}_*/*/*.log"):
            print(log, log.read_text()[-3000:])
        failures = (line for line in (made.folder / "apiserver.log").open() if "failing open" in line)
        print(*islice(failures, 5))


def with_ample_timeout(manifests, folder):
    """An answer that a loaded machine delays must not look like one that the rollout has lost."""
    shutil.copytree(manifests, folder)
    for path in (folder / "chart/templates/webhook.yaml", folder / "webhook/topo-updater.yaml"):
        path.write_text(
            path.read_text().replace("Seconds: 2\n    reinv", f"Seconds: {AMPLE_TIMEOUT}\n    reinv")
        )
    return folder


@pytest.fixture
def ours(tmp_path):
    return with_ample_timeout(MANIFESTS, tmp_path / "ours")


@pytest.fixture
def older(older_build, bed, tmp_path):
    """The manifests of the last release, whose image is loaded too."""
    programs = older_build.parent
    checkout = programs.parents[1]
    if not (checkout / "manifests").exists():
        pytest.skip("OLDER_PROGRAM is not in the .venv of a checkout")
    script = (
        "from pathlib import Path; from tests.testbed import image, toolchain; import topo_updater\n"
        f"toolchain.CACHE = Path({str(toolchain.CACHE)!r})\n"
        "print(image.build_image(f'docker.io/library/topo-updater:{topo_updater.__version__}'))"
    )
    built = subprocess.check_output([programs / "python", "-c", script], cwd=checkout, text=True)
    bed.load_image(Path(built.strip()))
    return with_ample_timeout(checkout / "manifests", tmp_path / "older")


def wait_for_rollout(bed):
    bed.kubectl("-n", NAMESPACE, "rollout", "status", DEPLOYMENT, "--timeout=400s")


def helm(bed, program, *arguments):
    bed.launcher.run(program, f"--kubeconfig={bed.admin_kubeconfig}", f"--namespace={NAMESPACE}", *arguments)


def apply_like_argo(bed, manifests):
    """It renders without a cluster, runs no hook of Helm's, and waits for each wave."""
    objects = list(yaml.safe_load_all(render("--no-hooks", *VALUES, chart=manifests / "chart")))
    later = [one for one in objects if "argocd.argoproj.io/sync-wave" in str(one["metadata"])]
    bed.apply(*(one for one in objects if one not in later))
    wait_for_rollout(bed)
    if later:
        bed.apply(*later)


def deploy(bed, tool, manifests, is_rollback=False):
    if tool == "argo":
        apply_like_argo(bed, manifests)
    elif tool.startswith("kubectl"):
        flags = tool.split()[1:]
        bed.kubectl("apply", "-k", manifests / "crd", *flags)
        bed.kubectl("apply", "-k", manifests / "webhook", *flags)
    else:
        upgrade = ("upgrade", "--install", "topo-updater", manifests / "chart", *VALUES)
        program = toolchain.helm_3() if tool == "helm-3" else toolchain.helm()
        helm(bed, program, *(("rollback", "topo-updater", "1") if is_rollback else upgrade))
    wait_for_rollout(bed)


def gets_term(bed):
    return "affinity" in bed.api.call("POST", f"{PODS}?dryRun=All", unbound(pod("p", limits(gpu=2))))["spec"]


@contextmanager
def every_review_is_answered(bed):
    ends = threading.Event()

    def times_of_misses():
        misses = []
        while not ends.wait(0.1):
            if not gets_term(bed):
                misses.append((time.strftime("%T"), called_paths(bed)[0]))
        return misses

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(times_of_misses)
        try:
            yield
        finally:
            ends.set()
    assert asking.result() == []


@pytest.mark.parametrize("tool", ["helm-4", "helm-3", "kubectl", "kubectl --server-side", "argo"])
def test_no_review_is_lost_in_an_upgrade_from_the_last_release_and_its_rollback(bed, older, ours, tool):
    deploy(bed, tool, older)
    until(lambda: gets_term(bed))
    with every_review_is_answered(bed):
        for strategy in ("OnDelete", "RollingUpdate"):
            deploy(bed, tool, ours)
            if tool.startswith("helm"):  # the daemons wait until no old replica is left
                assert bed.api.get(DAEMON_SET)["spec"]["updateStrategy"]["type"] == strategy
            until(lambda: has_secret_paths(bed), 120)
    with every_review_is_answered(bed):
        deploy(bed, tool, older, is_rollback=True)
        stays_equal(lambda: called_paths(bed), ["/pods", "/bindings"], 2 * timings.PEERS_SETTLED)


def test_under_argo_it_comes_up_and_stays_in_sync_and_its_token_may_change_only_the_path(bed, ours):
    deploy(bed, "argo", ours)
    until(lambda: gets_term(bed))
    assert has_secret_paths(bed)

    def generations():
        return [bed.api.get(path)["metadata"]["generation"] for path in CONFIGURATIONS]

    before = generations()
    deploy(bed, "argo", ours)
    assert generations() == before

    token = bed.token("topo-updater-webhook")
    changes = {"path": "/other", "name": "other", "namespace": "other", "port": 1}

    def may_change(field):
        step = {"op": "add", "path": f"/webhooks/0/clientConfig/service/{field}", "value": changes[field]}
        return is_allowed(bed, token, "PATCH", CONFIGURATIONS[0], [step])

    assert list(filter(may_change, changes)) == ["path"]


def test_no_tenant_preempts_the_replicas_and_their_node_can_be_drained(bed, ours):
    def replicas():
        return {
            one["metadata"]["uid"] for one in bed.api.get(OUR_PODS)["items"] if one["spec"].get("nodeName")
        }

    def fate():
        return bed.api.get(f"{PODS}/tenant")["status"]["conditions"][0]["message"]

    deploy(bed, "helm-4", ours)
    before = replicas()
    bed.kubectl("create", "priorityclass", "highest", "--value=1000000000")
    tenant = unbound(burstable("tenant", cpu=bed.api.allocatable("cpu")))
    tenant["spec"]["priorityClassName"] = "highest"
    until(lambda: bed.api.call("POST", PODS, tenant))
    until(lambda: "No preemption victims found" in fate())
    assert replicas() == before
    bed.api.delete(PODS)

    # The second of two replicas would wait until another node has taken the first, and there is none here.
    bed.kubectl("-n", NAMESPACE, "scale", DEPLOYMENT, "--replicas=1")
    until_equal(lambda: len(replicas()), 1)
    bed.kubectl("drain", NODE, "--ignore-daemonsets", "--timeout=120s")
    assert replicas() == set()
