import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

from tests.testbed.cluster import why_no_kubelet
from tests.testbed.toolchain import REPO
from topo_updater.cli.main import main

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=100,
    phases=[Phase.explicit, Phase.generate],  # shrinking a whole machine takes minutes
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("fuzz", settings.get_profile("quick"), derandomize=False, max_examples=20_000)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def root():
    if reason := why_no_kubelet():
        (pytest.fail if os.environ.get("REQUIRE_REAL_KUBELET") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def public_files():
    """Other projects' sysfs captures and CRDs, which this repository does not hold."""
    folder = REPO / os.environ.get("PUBLIC_TEST_FILES", "../shared")
    if not (folder / "crds").is_dir():
        pytest.skip("the public test files are absent; see docs/contributing.md")
    return folder


@pytest.fixture
def older_build():
    if not os.environ.get("OLDER_PROGRAM"):
        pytest.skip("OLDER_PROGRAM does not name the topo-updater of an older build")
    return Path(os.environ["OLDER_PROGRAM"])


@pytest.fixture
def short_path():
    """A folder whose path leaves room for the name of a socket. That of `tmp_path` has the user's name."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, with no cluster in reach. Returns status, output and errors."""
    for name in list(os.environ):
        if name.startswith(("KUBE", "NODE_", "TOPO")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TOPO_FLAG_KUBELET_STATE_DIR", str(tmp_path / "no-kubelet"))

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def pytest_terminal_summary(terminalreporter):
    """Prints what the tests have measured."""
    for report in terminalreporter.getreports("passed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")
