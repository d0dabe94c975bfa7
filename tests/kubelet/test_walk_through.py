"""The commands of the README and plan.md take a real node from `none` to aligned pods and back."""

import re

import pytest

from tests.support.daemon_pod import IMAGE
from tests.testbed.api import NODE, PODS
from tests.testbed.cluster import Cluster
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.image import build_image
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU, limits, pod, unbound
from tests.testbed.toolchain import REPO, helm
from tests.testbed.waiting import until, until_equal

pytestmark = pytest.mark.long
GPUS = {f"gpu-{index}": [index // 4] for index in range(8)}


def follow(bed, heading, page="docs/plan.md"):
    """Runs the commands under a heading, and returns what they print."""
    section = (REPO / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```$", section))
    # The test bed has the image and the commands already, and `make` would run this test.
    script = re.sub(r"(?m)^(docker|pipx|make) .*", "", script)
    assert script.strip()
    path = f"{TOPO_UPDATER.parent}:{helm().parent}:{bed.launcher.environment['PATH']}"
    environment = {"PATH": path, "KUBECONFIG": str(bed.admin_kubeconfig)}
    return bed.launcher.run("sh", "-ec", f'cd "$0"\n{script}', REPO, env=environment).stdout


@pytest.fixture
def bed(root):
    archive = build_image(f"registry.example/{IMAGE}")
    # Helm reads a hook's log through kubelet, for which the test bed's API server has no certificate.
    made = Cluster(
        topologyManagerPolicy="none",
        nodeStatusUpdateFrequency="1s",
        authentication={"anonymous": {"enabled": True}},
        authorization={"mode": "AlwaysAllow"},
    )
    made.api_server_flags.append("--kubelet-preferred-address-types=InternalIP")
    with made:
        made.load_image(archive)
        made.kubectl("label", "node", NODE, "pool=gpu")
        made.kubectl("create", "namespace", "ml")
        yield made
        print(made.kubectl("get", "events,pods", "-A"))
        for log in (made.folder / "var/log/pods").glob("*webhook*/*/*.log"):
            print(log, log.read_text()[-4000:])


def test_from_none_to_aligned_pods_and_back(bed):
    def gets_event_while_split(name, reason):
        """A binding that comes before the replica is ready gets no Event, so the pod is made anew."""
        bed.remove_pods(name)
        bed.api.call("POST", PODS, unbound(pod(name, limits(gpu=2))))
        until_equal(lambda: bed.phase(name), "Running")
        return f"pod/{name}" in bed.kubectl("get", "events", f"--field-selector=reason={reason}")

    with Plugin(bed.kubelet_dir, GPU, GPUS):
        until_equal(lambda: bed.api.allocatable(GPU), "8")
        bed.run_pod(pod("unaligned", limits(gpu=3)))
        assert "Recommended: best-effort" in follow(bed, "Install", "README.md")
        bed.remove_pods("unaligned")

    bed.reconfigure_kubelet(topologyManagerPolicy="best-effort")
    with Plugin(bed.kubelet_dir, GPU, GPUS):
        until_equal(lambda: bed.api.allocatable(GPU), "8")
        for name in ("first", "second"):
            bed.run_pod(pod(name, limits(gpu=3)))
        until(lambda: re.search(r"best-effort.* 1\|1 +ok", follow(bed, "2. Set best-effort")))

        follow(bed, "3. Audit")
        until(lambda: gets_event_while_split("audited", "Audit"))
        bed.remove_pods("audited")

        follow(bed, "4. Switch it on")
        until(lambda: gets_event_while_split("pair", "RunsSplit"))
        until(lambda: "Pods that span zones today: 1" in follow(bed, "5. Check"))
        assert "Recommended: best-effort" in follow(bed, "A further step: a strict policy")

        follow(bed, "Going back")
        assert not bed.kubectl("get", "validatingwebhookconfigurations", "-oname")
        bed.reconfigure_kubelet(topologyManagerPolicy="none")
        until(lambda: re.search(r" none\b.* ok", follow(bed, "2. Set best-effort")))
        assert [bed.phase(name) for name in ("first", "second", "pair")] == ["Running"] * 3
