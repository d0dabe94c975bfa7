"""The webhook's flags, and its libraries."""

import subprocess
import sys

import pytest
import yaml

from hack.generate_manifests import CHART
from topo_updater.admission.node_filters import BLOCKS_PREFIX
from topo_updater.cli.webhook import DEFAULT_SCHEDULERS
from topo_updater.webhook.uninstall import uninstall


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--url=http://127.0.0.1:9443", "write it like https://127.0.0.1:9443"),
        ("--url=https://127.0.0.1:99999", "write it like https://127.0.0.1:9443"),
        ("--url=https://127.0.0.1:9443/pods", "write it like https://127.0.0.1:9443"),
        ("--name=../other", "lower-case letters, digits and dashes"),
        ("--schedulers=,", "give names such as"),
        ("--dry-run", "--dry-run needs --uninstall"),
        ("--uninstall", "no API server is configured"),
    ],
)
def test_a_wrong_flag_is_named(cli, monkeypatch, flag, message):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    status, _, errors = cli("webhook", flag)
    assert status == 2 and message in errors


def test_the_chart_covers_the_schedulers_that_the_flag_does():
    assert yaml.safe_load((CHART / "values.yaml").read_text())["webhook"]["schedulers"] == [
        *DEFAULT_SCHEDULERS
    ]


def test_uninstall_removes_a_label_that_a_late_replica_has_put_back(world):
    labelled = {"metadata": {"namespace": "a", "name": "p", "uid": "p", "labels": {f"{BLOCKS_PREFIX}1": "1"}}}
    lists = iter([[labelled], [labelled], []])
    methods = []
    world.client.pages = lambda path, accept: [{"items": next(lists)}]
    world.client.call = lambda method, *_, **__: methods.append(method)
    assert list(uninstall(world.client, "webhook"))[-1] == "removed the labels of 1 pods"
    assert methods == ["DELETE", "DELETE", "PATCH", "PATCH"]


def test_the_daemon_loads_none_of_its_libraries():
    script = "import sys, topo_updater.cli.run, topo_updater.agent.app; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "topo_updater.webhook.steering.janitor" in loaded and not loaded & {"aiohttp", "cryptography"}
