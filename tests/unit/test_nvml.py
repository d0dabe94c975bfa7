"""The real nvidia-ml-py binding, against a stand-in library."""

import ctypes.util

import pytest

from hack.testbed.machine import Machine
from hack.testbed.waiting import until
from tests.support import nvml
from tests.support.nvml import ADDRESSES, GPU_0, GPU_1, SLICE
from topo_updater.host.families import Sources, nvidia_gpu
from topo_updater.host.numa import read_machine
from topo_updater.host.nvidia import NvidiaInventory
from topo_updater.host.pci import PciTree
from topo_updater.host.tree import Tree


class Rig:
    def __init__(self, folder, nodes=(0, 1), deadline=8):
        self.machine = Machine(folder).add_nodes({0: ([0], 1), 1: ([1], 1)})
        for address, node in zip(ADDRESSES, nodes, strict=True):
            self.machine.add_pci(address, node)
        self.fault = (folder / "fault").write_text
        self.inventory = NvidiaInventory(self.machine.procfs, folder / "driver", lambda: None, deadline)

    def zones(self, *names):
        self.inventory.want({name for name in names if not self.inventory.find(name)})
        self.inventory.wait()
        sysfs = Tree(self.machine.sysfs)
        sources = Sources(PciTree(sysfs, read_machine(sysfs, sysfs)[0]), self.inventory)
        return [nvidia_gpu(sources, name).zone for name in names]

    def complaint(self):
        return " ".join(finding.message for finding in self.inventory.findings)


@pytest.fixture(autouse=True)
def fault_file(tmp_path, monkeypatch):
    monkeypatch.setenv("NVML_STAND_IN", str(tmp_path / "fault"))


@pytest.fixture
def rig(tmp_path):
    nvml.install(tmp_path / "driver")
    return Rig(tmp_path)


def test_gpus_slices_and_minors_are_placed(rig):
    assert rig.zones(GPU_0, GPU_1, SLICE, "nvidia0", "nvidia1") == [0, 1, 1, 1, 0]
    assert (rig.inventory.find(SLICE).source, rig.complaint()) == ("NVML", "")


def test_affinity_serves_where_the_firmware_is_silent_if_it_names_one_zone(tmp_path):
    nvml.install(tmp_path / "driver")
    assert Rig(tmp_path, nodes=(-1, -1)).zones(GPU_0, GPU_1) == [None, 1]


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has the real library")
def test_procfs_serves_without_the_library_and_a_late_library_is_found(tmp_path):
    rig = Rig(tmp_path)
    rig.machine.add_nvidia_procfs(GPU_1, ADDRESSES[1], 0)
    assert (rig.zones(GPU_1, SLICE), rig.complaint()) == ([1, None], "")
    assert "out of reach" in rig.inventory.why_unknown
    nvml.install(tmp_path / "driver")
    until(lambda: rig.zones(SLICE) == [1])


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("no-driver", "Driver Not Loaded"),
        ("mismatch", "version mismatch"),
        ("crash", "status -6"),
        ("no-mig", ""),
    ],
)
def test_it_asks_again_after_a_pause_until_the_fault_has_gone(rig, fault, complaint):
    rig.fault(fault)
    assert rig.zones(SLICE) == [None] and complaint in rig.complaint()
    rig.fault("")
    until(lambda: rig.zones(SLICE) == [1])
    assert rig.complaint() == ""


def test_a_lost_gpu_costs_only_itself(rig):
    rig.fault("lost")
    assert rig.zones(GPU_0, GPU_1) == [None, 1] and "GPU 0: GPU is lost" in rig.complaint()


def test_a_gpu_that_is_lost_later_keeps_its_place(rig):
    assert rig.zones(GPU_0) == [0]
    rig.fault("lost")
    assert rig.zones(GPU_0, "nvidia7") == [0, None] and "lost" in rig.complaint()


def test_a_hang_ends_at_the_deadline_and_procfs_still_serves(tmp_path):
    nvml.install(tmp_path / "driver")
    rig = Rig(tmp_path, deadline=3)
    rig.machine.add_nvidia_procfs(GPU_0, ADDRESSES[0], 1)
    rig.fault("hang")
    assert rig.zones(GPU_0, GPU_1) == [0, None] and "no answer within 3 s" in rig.complaint()
