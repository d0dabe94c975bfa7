"""`make demo`: the webhook aligns a pod under best-effort.

Then the object follows a plugin that registers late, a pod, and a device that fails. Last, the webhook keeps
the default scheduler from binding a pod that kubelet would refuse under a strict policy.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from hack.demo_alignment import show_alignment
from hack.demo_webhook import show_webhook
from tests.testbed.api import NODE, Api, zone_amounts
from tests.testbed.cluster import Cluster, why_no_kubelet
from tests.testbed.control_plane import ControlPlane
from tests.testbed.exporter import TOPO_UPDATER, Exporter
from tests.testbed.plugin import Plugin
from tests.testbed.pods import GPU, limits, pod
from tests.testbed.stand_in_kubelet import StandInKubelet
from tests.testbed.toolchain import MissingToolError
from tests.testbed.waiting import until
from topo_updater.topology.usage import amount_text

GPUS = {"gpu-0": [0], "gpu-1": [1], "gpu-2": [1], "gpu-3": [1]}


@dataclass
class Stage:
    bed: ControlPlane
    flags: list[str]
    env: dict[str, str]
    register: Callable[[], object]
    start_pod: Callable[[], object]
    fail_gpu: Callable[[], object]
    heal_gpu: Callable[[], object]


def real_kubelet(stack: ExitStack) -> Stage:
    print("Starting another cluster, whose one kubelet has the strict policy single-numa-node.")
    bed = stack.enter_context(Cluster())
    bed.install_rbac("mock")
    plugin = Plugin(bed.kubelet_dir, GPU, GPUS)
    trainer = pod("trainer", limits(cpu=4, gpu=2, memory="8Gi"))
    return Stage(
        bed,
        [],
        bed.as_in_a_pod(),
        lambda: stack.enter_context(plugin),
        lambda: bed.api.call("POST", "/api/v1/namespaces/default/pods", trainer),
        lambda: plugin.set_unhealthy(["gpu-0"]),
        lambda: plugin.set_unhealthy([]),
    )


def stand_in_kubelet(stack: ExitStack, reason: str) -> Stage:
    print(f"Starting a real etcd and kube-apiserver, with a STAND-IN kubelet: {reason}.")
    bed = stack.enter_context(ControlPlane())
    bed.install_rbac()
    bed.api.call("POST", "/api/v1/nodes", {"metadata": {"name": NODE}})
    kubelet = stack.enter_context(StandInKubelet(bed.folder))
    return Stage(
        bed,
        [
            *kubelet.flags,
            f"--node-name={NODE}",
            f"--kubeconfig={bed.kubeconfig('daemon', bed.token())}",
            "--port=0",
        ],
        {},
        lambda: kubelet.set_devices({GPU: GPUS}),
        lambda: kubelet.admit("trainer", [8, 9, 24, 25], {GPU: ["gpu-1", "gpu-2"]}),
        lambda: kubelet.set_devices({GPU: {name: zones for name, zones in GPUS.items() if name != "gpu-0"}}),
        lambda: kubelet.set_devices({GPU: GPUS}),
    )


def show(api: Api, title: str, action: Callable[[], object], gpus: list[int | None]) -> None:
    print(f"\n{title}")
    began = time.monotonic()
    action()
    until(lambda: api.amounts(GPU) == gpus, 30, 0.005, f"the object to show {gpus} GPUs")
    print(f"   {time.monotonic() - began:.2f} s later, the NodeResourceTopology has (available/allocatable):")
    nrt = api.nrt()
    print(f"   {'':18}" + "".join(f"{zone['name']:>14}" for zone in nrt["zones"]))
    for name in (resource["name"] for resource in nrt["zones"][0]["resources"]):
        pairs = zip(zone_amounts(nrt, name), zone_amounts(nrt, name, "allocatable"), strict=True)
        cells = (f"{amount_text(name, free)}/{amount_text(name, total)}" for free, total in pairs)
        print(f"   {name:18}" + "".join(f"{cell:>14}" for cell in cells))


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    reason = why_no_kubelet()
    if not reason:
        show_alignment()
    with ExitStack() as stack:
        stage = stand_in_kubelet(stack, reason) if reason else real_kubelet(stack)
        api, launcher = stage.bed.api, stage.bed.launcher
        stage.bed.install_crd()
        config = stage.bed.put("config.yaml", {})
        daemon = Exporter(launcher, [TOPO_UPDATER, "run", f"--config={config}", *stage.flags], stage.env)
        show(
            api,
            "topo-updater starts. There is no GPU yet.",
            lambda: stack.enter_context(daemon),
            [None, None],
        )
        show(api, "A plugin registers late: one GPU on zone 0, three on zone 1.", stage.register, [1, 3])
        show(api, "A pod takes four CPUs and two GPUs.", stage.start_pod, [1, 1])
        show(api, "The GPU on zone 0 turns unhealthy.", stage.fail_gpu, [0, 1])
        show(api, "It recovers.", stage.heal_gpu, [1, 1])
        print("\ntopo-updater dump\n")
        print(launcher.run(TOPO_UPDATER, "dump", *stage.flags, env=stage.env).stdout, end="")
        if isinstance(stage.bed, Cluster):
            show_webhook(stage.bed)
        else:
            print("\nThe demo of the webhook needs real kubelets. Run `sudo make demo` for it.")
    print("\nCleaned up.")


if __name__ == "__main__":
    try:
        main()
    except MissingToolError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
