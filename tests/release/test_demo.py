import re
import subprocess
import sys

from hack import demo
from tests.testbed.toolchain import REPO


def test_the_demo_on_the_real_kubelet(root):
    output = subprocess.check_output([sys.executable, "-m", "hack.demo"], cwd=REPO, text=True)
    assert (
        "STAND-IN" not in output
        and "held by default/trainer (2)" in output
        and output.endswith("Cleaned up.\n")
    )
    assert re.findall(
        r"It is admitted on (\S+) .* its GPUs (\w+)", output.partition("another cluster")[0]
    ) == [
        ("worker-0", "SPLIT"),
        ("worker-1", "aligned"),
        ("worker-0", "SPLIT"),
    ]
    assert "zone node-0 has 1 of the 2 example.com/gpu, zone node-1 has 1 of the 2" in output
    without, waiting, running = re.findall("Its pods: (.*)", output)
    assert "TopologyAffinityError" in without and (waiting, running) == ("1 Pending", "1 Running")


def test_the_demo_without_root_says_that_kubelet_is_a_stand_in(monkeypatch, capfd):
    monkeypatch.setattr(demo, "why_no_kubelet", lambda: "a real kubelet needs root")
    demo.main()
    output = capfd.readouterr().out
    assert "STAND-IN kubelet" in output and "held by default/trainer (2)" in output
