"""Generated files are current, and the chart gives what its values say."""

import json
import subprocess

import pytest
import yaml

from hack import generate_manifests, generate_schema, generate_stubs
from hack.generate_manifests import CHART, render
from tests.support.snapshots import DATA
from tests.testbed.toolchain import REPO, helm
from topo_updater import __version__
from topo_updater.config.file import config_of
from topo_updater.parsing.documents import parse_documents


@pytest.mark.parametrize("generator", [generate_stubs, generate_schema, generate_manifests])
def test_generated_files_have_not_drifted(tmp_path, generator):
    generator.generate(tmp_path)
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*") if path.is_file()]
    stale = [str(name) for name in files if (tmp_path / name).read_bytes() != (REPO / name).read_bytes()]
    assert files and not stale, "run `make generate`"


def objects(*values):
    """By kind. Of two ConfigMaps it is the hook's, which has the same content."""
    return {
        one["kind"]: one for one in yaml.safe_load_all(render(*(f"--set-json={value}" for value in values)))
    }


def pod_spec(found):
    return found["DaemonSet"]["spec"]["template"]["spec"]


def host_paths(found):
    """Those that the daemon's container mounts."""
    mounted = {mount["name"] for mount in pod_spec(found)["containers"][0]["volumeMounts"]}
    return [
        one["hostPath"]["path"]
        for one in pod_spec(found)["volumes"]
        if "hostPath" in one and one["name"] in mounted
    ]


def test_a_slow_start_is_not_taken_for_a_dead_daemon():
    (container,) = pod_spec(objects())["containers"]
    probe = container["startupProbe"]
    assert probe["httpGet"] == container["livenessProbe"]["httpGet"]
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 300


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
    assert host_paths(found) == ["/sys", "/var/lib/kubelet/pod-resources", "/var/lib/kubelet/device-plugins"]
    writable = [
        one["resources"] for one in found["ClusterRole"]["rules"] if {"patch", "create"} & set(one["verbs"])
    ]
    assert writable == [["noderesourcetopologies"], ["events"]]


def test_the_copier_asks_for_no_room_and_gets_no_capability():
    _, copier = pod_spec(objects("nvml.enabled=true"))["initContainers"]
    assert copier["resources"]["requests"] == {"cpu": "0", "memory": "0"}
    assert copier["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    _, copier = pod_spec(objects("kubelet.copierResources.limits.cpu=1"))["initContainers"]
    assert copier["resources"] == {"limits": {"cpu": 1}}


def test_the_mock_may_read_exactly_the_config_maps_that_it_names():
    source = '{"configMapKey": {"namespace": "ops", "name": "seats", "key": "n"}}'
    found = objects("mock.enabled=true", f'config.mock.resources=[{{"name": "a/b", "countFrom": {source}}}]')
    assert (found["Role"]["metadata"]["namespace"], found["Role"]["rules"][0]["resourceNames"]) == (
        "ops",
        ["seats"],
    )


def test_another_kubelet_directory_keeps_the_usual_plugins_directory():
    found = objects('kubelet.directory="/var/lib/k0s/kubelet"')
    assert host_paths(found) == [
        "/sys",
        "/var/lib/k0s/kubelet/pod-resources",
        "/var/lib/kubelet/device-plugins",
    ]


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
    [
        ("mock.enable=true", "enable"),
        ("config.exludeList={}", "exludeList"),
        ('config.overlay=[{"capacty": {}}]', "capacty"),
        ('config.inference.publish="maybe"', "publish"),
        ('config.mock={"hami": {}}', "set mock.enabled=true"),
    ],
)
def test_wrong_values_are_refused(capfd, value, message):
    with pytest.raises(subprocess.CalledProcessError):
        objects(value)
    assert message in capfd.readouterr().err


def respelt(value, key, scalar):
    if isinstance(value, dict):
        return {
            name if "/" in str(name) else key(str(name)): respelt(one, key, scalar)
            for name, one in value.items()
        }
    return [respelt(one, key, scalar) for one in value] if isinstance(value, list) else scalar(value)


FULL = yaml.safe_load((DATA / "config.yaml").read_text())


@pytest.mark.parametrize(
    "config",
    [
        FULL,
        respelt(FULL, str.upper, str),
        {
            "excludeList": {"no": None, "*": [1]},
            "podExclude": None,
            "inference": {"resources": {"a/b": None}},
        },
        {
            "mock": {
                "startupTaint": "a/b",
                "hami": {"healthyOnly": "yes", "transport": None},
                "resources": None,
            }
        },
    ],
    ids=range(4),
)
def test_the_schema_takes_what_the_daemon_takes(config):
    found = objects("mock.enabled=true", f"config={json.dumps(config)}")
    config_of(parse_documents(found["ConfigMap"]["data"]["config.yaml"].encode()))


def test_the_minimal_mode_mounts_only_the_sockets_and_a_config_file_never_uncovers_the_root():
    found = objects('kubelet.mount="sockets"', 'kubelet.configFile="/var/lib/kubelet/config.yaml"')
    below = ["pod-resources", "config.yaml", "device-plugins"]
    assert host_paths(found) == ["/sys", *(f"/var/lib/kubelet/{name}" for name in below)]
    assert "initContainers" not in pod_spec(found)
    assert "/etc/eks" in host_paths(objects('kubelet.configFile="/etc/eks/config.json"'))


def test_what_platform_teams_set():
    values = {
        "image.digest": (digest := "sha256:" + "a" * 64),
        "nameOverride": "topo",
        "commonLabels": {"team": "gpu", "app.kubernetes.io/name": "ignored"},
        "podLabels": {"cost-centre": 7},
        "extraEnv": [env := {"name": "NO_PROXY", "value": "10.0.0.0/8"}],
        "extraVolumes": [volume := {"name": "ca", "secret": {"secretName": "ca"}}],
        "extraVolumeMounts": [mount := {"name": "ca", "mountPath": "/ca"}],
        "podSecurityContext": {"supplementalGroups": [5]},
        "securityContext": {"seLinuxOptions": {"type": "spc_t"}},
        "serviceAccount": {"create": False, "name": "theirs"},
        "hostNetwork": True,
        "networkPolicy.enabled": True,
        "mock.enabled": True,
        "monitoring.dashboard": True,
    }
    found = objects(*(f"{name}={json.dumps(value)}" for name, value in values.items()))
    spec, daemon_set = pod_spec(found), found["DaemonSet"]["spec"]
    (container,) = spec["containers"]
    assert {one["image"] for one in (container, *spec["initContainers"])} == {f"topo-updater@{digest}"}
    ours = [one["metadata"] for kind, one in found.items() if kind != "CustomResourceDefinition"]
    assert all(one["name"] in ("topo", "topo-taint", "topo-dashboard") for one in ours)
    assert all(one["labels"]["team"] == "gpu" for one in ours) and "NetworkPolicy" in found
    labels = daemon_set["template"]["metadata"]["labels"]
    assert labels == {**daemon_set["selector"]["matchLabels"], "team": "gpu", "cost-centre": "7"}
    assert env in container["env"] and volume in spec["volumes"] and mount in container["volumeMounts"]
    assert {"seLinuxOptions", "capabilities"} <= container["securityContext"].keys() and spec[
        "securityContext"
    ]
    assert "ServiceAccount" not in found and spec["serviceAccountName"] == "theirs"
    assert found["ClusterRoleBinding"]["subjects"][0]["name"] == "theirs"
    assert ':theirs"' in found["ValidatingAdmissionPolicy"]["spec"]["matchConditions"][0]["expression"]
    assert spec["hostNetwork"] and "maxSurge" not in daemon_set["updateStrategy"]["rollingUpdate"]


@pytest.mark.parametrize(
    ("mock", "keys"),
    [
        ({}, []),
        ({"startupTaint": "a/b"}, ["a/b"]),
        ({"STARTUPTAINT": {"Key": "a/b", "alsoExpect": []}}, ["a/b"]),
    ],
)
def test_the_chart_writes_the_taints_key_into_the_policy(mock, keys):
    policy = objects("mock.enabled=true", f"config.mock={json.dumps(mock)}")["ValidatingAdmissionPolicy"][
        "spec"
    ]
    assert json.loads(policy["variables"][0]["expression"]) == keys and "paramKind" not in policy


def test_the_controller_is_off_by_default_and_has_nothing_of_the_host():
    assert "Deployment" not in objects()
    switches = ("controller.enabled", "monitoring.alerts", "monitoring.podMonitor", "networkPolicy.enabled")
    found = objects(*(f"{name}=true" for name in switches))
    template = found["Deployment"]["spec"]["template"]
    assert (
        "hostPath" not in str(template)
        and template["spec"]["containers"][0]["securityContext"]["runAsNonRoot"]
    )
    assert template["spec"]["serviceAccountName"] != pod_spec(found)["serviceAccountName"]
    assert (
        not found["DaemonSet"]["spec"]["selector"]["matchLabels"].items()
        <= template["metadata"]["labels"].items()
    )
    groups = [one["name"] for one in found["PrometheusRule"]["spec"]["groups"]]
    assert groups == ["topo-updater", "topo-updater-controller"]


def test_on_openshift_the_daemon_asks_for_an_scc_and_no_other_pod_names_a_user():
    values = ("controller.enabled=true", 'config.excludeList={"*": ["memory"]}')
    found = objects("openshift.enabled=true", *values)
    template = found["DaemonSet"]["spec"]["template"]
    assert template["metadata"]["annotations"] == {"openshift.io/required-scc": "privileged"}
    assert template["spec"]["securityContext"] == {"seLinuxOptions": {"type": "spc_t"}}
    rules = objects("openshift.enabled=true")["ClusterRole"]["rules"]
    assert [rule["resourceNames"] for rule in rules if rule["verbs"] == ["use"]] == [["privileged"]]

    def user(found, kind):
        return found[kind]["spec"]["template"]["spec"]["containers"][0]["securityContext"].get("runAsUser")

    assert [user(found, "Deployment"), user(found, "Job")] == [None, None]
    elsewhere = objects("controller.securityContext.runAsUser=1000", *values)
    assert [user(elsewhere, "Deployment"), user(elsewhere, "Job")] == [1000, 65534]


def test_an_update_starts_the_new_pod_first_only_on_request():
    def strategy(*values):
        return objects("mock.enabled=true", *values)["DaemonSet"]["spec"]["updateStrategy"]["rollingUpdate"]

    assert strategy() == {"maxUnavailable": "10%"}
    assert strategy("mock.surge=true") == {"maxSurge": "10%", "maxUnavailable": 0}


def webhook_objects(*values):
    rendered = yaml.safe_load_all(render(*(f"--set-json={value}" for value in values)))
    return {
        (found["kind"], found["metadata"]["name"].removeprefix("topo-updater-webhook")): found
        for found in rendered
        if "webhook" in found["metadata"]["name"]
    }


def test_the_webhook_is_off_by_default_and_needs_one_value():
    assert webhook_objects() == {}
    found = webhook_objects("webhook.enabled=true")
    assert found["Deployment", ""]["spec"]["replicas"] == 2
    assert found["PodDisruptionBudget", ""]["spec"]["maxUnavailable"] == 1
    hooks = [
        found["Job", job]["metadata"]["annotations"]["helm.sh/hook"] for job in ("-forecast", "-uninstall")
    ]
    assert hooks == ["pre-delete", "post-delete"]
    assert "data" not in found["Secret", ""] and "caBundle" not in str(
        found["MutatingWebhookConfiguration", ""]
    )


def test_the_replicas_have_a_priority_class_of_their_own_unless_one_is_named():
    def class_of(found):
        return found["Deployment", ""]["spec"]["template"]["spec"]["priorityClassName"]

    found = webhook_objects("webhook.enabled=true")
    assert class_of(found) == found["PriorityClass", ""]["metadata"]["name"]
    found = webhook_objects("webhook.enabled=true", 'webhook.priorityClassName="theirs"')
    assert class_of(found) == "theirs" and ("PriorityClass", "") not in found


def test_the_webhooks_selector_narrows_the_namespaces_and_never_widens_them():
    selector = '{"matchLabels": {"gpu": "yes"}, "matchExpressions": [{"key": "team", "operator": "Exists"}]}'
    found = webhook_objects("webhook.enabled=true", f"webhook.namespaceSelector={selector}")
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        rendered = found[kind, ""]["webhooks"][0]["namespaceSelector"]
        assert rendered["matchLabels"] == {"gpu": "yes"}
        keys = [expression["key"] for expression in rendered["matchExpressions"]]
        assert keys == ["kubernetes.io/metadata.name", "topo-updater.io/webhook", "team"]


@pytest.mark.parametrize(
    ("shelves", "keys"), [(True, ["zone", "kubernetes.io/os"]), (False, ["zone", "kubernetes.io/hostname"])]
)
def test_the_replicas_repel_shelved_pods_and_keep_the_operators_affinity(shelves, keys):
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    theirs = json.dumps({"podAntiAffinity": {required: [{"topologyKey": "zone"}]}})
    values = [
        "webhook.enabled=true",
        f"webhook.affinity={theirs}",
        f"webhook.shelvePods={json.dumps(shelves)}",
    ]
    affinity = webhook_objects(*values)["Deployment", ""]["spec"]["template"]["spec"]["affinity"]
    assert [term["topologyKey"] for term in affinity["podAntiAffinity"][required]] == keys


def test_without_the_policies_no_daemon_may_patch_pods_and_the_webhook_creates_no_secret():
    found = webhook_objects("webhook.enabled=true", "admissionPolicy.enabled=false")
    assert ("ClusterRole", "-janitor") not in found and "create" not in str(found["Role", ""]["rules"])


def test_the_network_policy_lets_the_api_server_reach_the_webhook():
    found = webhook_objects(
        "webhook.enabled=true", "networkPolicy.enabled=true", "monitoring.podMonitor=true"
    )
    assert {"ports": [{"port": "https"}]} in found["NetworkPolicy", ""]["spec"]["ingress"]
    assert ("PodMonitor", "") in found


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ("webhook.enabled=false", "kubectl topo plan"),
        ("webhook.enabled=true,webhook.audit=true", "reason=Audit"),
        ("webhook.enabled=true", "kubectl topo nodes"),
        ("holdDaemons=true", "with holdDaemons=false"),
    ],
)
def test_an_install_prints_the_next_step(values, step):
    command = [helm(), "install", "topo-updater", CHART, "--dry-run=client", f"--set={values}"]
    notes = subprocess.check_output(command, text=True).partition("NOTES:")[2]
    assert "kubectl topo doctor" in notes and step in notes
