"""The daemon as a pod of its DaemonSet, on a cluster with a real kubelet."""

from tests.testbed.control_plane import NAMESPACE
from tests.testbed.toolchain import helm
from tests.testbed.waiting import until
from topo_updater import __version__

IMAGE = f"topo-updater:{__version__}"
OUR_PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def run_helm(bed, *arguments):
    bed.launcher.run(helm(), f"--kubeconfig={bed.admin_kubeconfig}", f"--namespace={NAMESPACE}", *arguments)


def rolled_out(bed, name="topo-updater"):
    try:
        bed.kubectl(
            "-n", NAMESPACE, "rollout", "status", f"daemonset/{name}", f"--timeout={2 * bed.patience}s"
        )
    except OSError:
        print(bed.kubectl("-n", NAMESPACE, "describe", "pods"))
        for log in (bed.folder / "var/log/pods").glob(f"{NAMESPACE}_*/*/*.log"):
            print(log, log.read_text()[-4000:])
        raise
    return until(lambda: len(pods := bed.api.get(OUR_PODS)["items"]) == 1 and pods[0])


def exec_in_pod(bed, *command, stdin="", name="topo-updater"):
    """As `kubectl exec` would, for which the test bed's API server lacks a certificate."""
    ctr = ("ctr", "-n", "k8s.io")
    listed = bed.on_node(*ctr, "containers", "ls", "-q", f'labels."io.kubernetes.container.name"=={name}')
    running = bed.on_node(*ctr, "tasks", "ls", "-q").stdout.split()
    (container,) = set(listed.stdout.split()) & set(running)
    return bed.on_node(
        *ctr, "tasks", "exec", "--exec-id=probe", container, *command, stdin=stdin, check=False
    )
