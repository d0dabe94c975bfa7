"""Generated files are current, and the chart gives what its values say."""

import subprocess

import pytest
import yaml

from hack import generate_manifests, generate_stubs
from hack.generate_manifests import CHART, render
from hack.toolchain import REPO
from topo_updater import __version__


@pytest.mark.parametrize("generator", [generate_stubs, generate_manifests])
def test_generated_files_have_not_drifted(tmp_path, generator):
    generator.generate(tmp_path)
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    stale = [str(name) for name in files if (tmp_path / name).read_bytes() != (REPO / name).read_bytes()]
    assert files and not stale, "run `make generate`"


def objects(*values):
    return {
        one["kind"]: one for one in yaml.safe_load_all(render(*(f"--set-json={value}" for value in values)))
    }


def pod_spec(found):
    return found["DaemonSet"]["spec"]["template"]["spec"]


def host_paths(found):
    return [volume["hostPath"]["path"] for volume in pod_spec(found)["volumes"] if "hostPath" in volume]


def test_the_default_is_locked_down_and_runs_everywhere():
    spec = pod_spec(found := objects())
    (container,) = spec["containers"]
    assert (spec["tolerations"], spec["priorityClassName"]) == (
        [{"operator": "Exists"}],
        "system-node-critical",
    )
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert container["image"].endswith(f":{__version__}") and all(
        one["readOnly"] for one in container["volumeMounts"]
    )
    assert host_paths(found) == ["/sys", "/var/lib/kubelet"]
    writable = [
        one["resources"] for one in found["ClusterRole"]["rules"] if {"patch", "create"} & set(one["verbs"])
    ]
    assert writable == [["noderesourcetopologies"], ["events"]]


def test_the_mock_may_read_exactly_the_config_maps_that_it_names():
    source = '{"configMapKey": {"namespace": "ops", "name": "seats", "key": "n"}}'
    found = objects("mock.enabled=true", f'config.mock.resources=[{{"name": "a/b", "countFrom": {source}}}]')
    assert (found["Role"]["metadata"]["namespace"], found["Role"]["rules"][0]["resourceNames"]) == (
        "ops",
        ["seats"],
    )


def test_another_kubelet_directory_keeps_the_usual_plugins_directory():
    found = objects('kubelet.directory="/var/lib/k0s/kubelet"')
    assert host_paths(found) == ["/sys", "/var/lib/k0s/kubelet", "/var/lib/kubelet/device-plugins"]


def test_the_optional_parts():
    switches = (
        "nvml.enabled",
        "monitoring.podMonitor",
        "monitoring.alerts",
        "monitoring.dashboard",
        "priorityClassQuota",
    )
    found = objects(
        *(f"{name}=true" for name in switches), "crd.install=false", 'monitoring.labels={"release": "p"}'
    )
    assert pod_spec(found)["runtimeClassName"] == "nvidia" and "CustomResourceDefinition" not in found
    assert found["PrometheusRule"]["spec"] == yaml.safe_load((CHART / "monitoring/alerts.yaml").read_text())
    assert "system-node-critical" in str(found["ResourceQuota"]["spec"]["scopeSelector"])
    assert found["PodMonitor"]["metadata"]["labels"]["release"] == "p"


@pytest.mark.parametrize(
    ("value", "message"),
    [("mock.enable=true", "enable"), ('config.mock={"hami": {}}', "set mock.enabled=true")],
)
def test_wrong_values_are_refused(capfd, value, message):
    with pytest.raises(subprocess.CalledProcessError):
        objects(value)
    assert message in capfd.readouterr().err
