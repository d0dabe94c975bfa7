import os
import subprocess
import sys

import pytest

from tests.testbed.waiting import until, until_equal
from topo_updater.kubelet import file_names
from topo_updater.kubelet.copier import copy_files


@pytest.fixture
def folders(tmp_path):
    for name in ("root", "copies"):
        (tmp_path / name).mkdir()
    return tmp_path / "root", tmp_path / "copies"


def write(folder, name, text="{}"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / ".1").write_text(text)
    (folder / ".1").rename(folder / name)


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_it_copies_every_file_that_the_daemon_reads_in_the_root_and_no_other(folders):
    root, copies = folders
    named = {value for name, value in vars(file_names).items() if name.isupper()}
    wanted = named - {file_names.DEVICE_STATE} | {"config.yaml.d/10.conf", "config.yaml.d/more/20.conf"}
    for name in (*wanted, "kubeconfig", "kubelet.conf", "pki/kubelet.key", "config.yaml.d/token"):
        write(root, name, name)
    copy_files(root, copies)
    assert files(copies) == {name: name for name in wanted}


def test_a_file_that_is_gone_or_unreadable_leaves_no_old_copy(folders, capsys):
    root, copies = folders
    for name in ("cpu_manager_state", "memory_manager_state", "config.yaml"):
        write(root, name)
    copy_files(root, copies)
    (root / "cpu_manager_state").unlink()
    (root / "memory_manager_state").unlink()
    (root / "memory_manager_state").mkdir()
    copy_files(root, copies)
    assert list(files(copies)) == ["config.yaml"] and "memory_manager_state" in capsys.readouterr().err


def test_it_follows_each_rename_even_of_equal_content_until_it_is_told_to_stop(folders):
    root, copies = folders
    write(root, "dra_manager_state")
    with subprocess.Popen([sys.executable, "-m", "topo_updater.kubelet.copier", root, copies]) as copier:
        try:
            with until((copies / "dra_manager_state").open) as first_copy:
                write(root, "dra_manager_state")
                until_equal(lambda: os.fstat(first_copy.fileno()).st_nlink, 0)
            for number in range(100):
                write(root, "cpu_manager_state", str(number))
            until_equal((copies / "cpu_manager_state").read_text, "99")
        finally:
            copier.terminate()
    assert copier.returncode == 0
