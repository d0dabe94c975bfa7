"""Our config and kubelet's, as people really save them."""

import json
from dataclasses import replace

import pytest
import yaml

from topo_updater.config.file import Config, read_config
from topo_updater.findings import FindingError
from topo_updater.kubelet.config_files import ConfigFiles
from topo_updater.kubelet.configuration import read_kubelet_config
from topo_updater.parsing.errors import BadInputError
from topo_updater.topology.snapshot import KubeletConfig

CONFIG = 'excludeList:\n  "*": [a/b]\nmock:\n  resources:\n    - name: a/b\n      count: 4\n'
KUBELET = "topologyManagerPolicy: restricted\ntopologyManagerPolicyOptions:\n  max-allowable-numa-nodes: 4\n"
BOMB = "a0: &a0 [x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)
VARIANTS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "comments": lambda text: ("# top\n" + text.replace("\n", "  # why\n")).encode(),
    "quoted": lambda text: text.replace(": 4", ': "4"').encode(),
    "documents": lambda text: f"---\n# nothing\n---\n{text}---\n".encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "file"

    return write


def kubelet_config(path):
    return replace(
        read_kubelet_config(ConfigFiles(path, None, None), path, None), from_files=False, is_default=False
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_read_like_a_clean_file(file, variant):
    config = read_config(file(VARIANTS[variant](CONFIG)))
    assert (config.exclude_list, config.mock.resources[0].count) == ({"*": ("a/b",)}, 4)
    assert kubelet_config(file(VARIANTS[variant](KUBELET))) == KubeletConfig("restricted", max_numa_nodes=4)


@pytest.mark.parametrize("text", ["", "null", "# nothing", "{}", "excludeList:\nmock:\n  resources: ~\n"])
def test_nothing_is_the_default_config(file, text):
    assert read_config(file(text)) == Config()


def resource(fields):
    return f"mock: {{resources: [{{name: a/b, {fields}}}]}}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("exludeList: {}", "did you mean excludeList?"),
        ("excludeList: {'*': cpu}", "must be a list"),
        ("mock: {}\nmock: {}", "appears twice"),
        ("mock:\n\thami: {}", "spaces, not tabs"),
        ("mock:\u00a0{}\noverlay: []", "non-breaking space"),
        ("```yaml\nmock: {}\n```", "Markdown fence"),
        ("excludeList: !!map [a]", "not valid YAML"),
        (resource("zones: {0: 50000, 1: 50000}"), "the limit of 90000"),
        ("- a", "must be a mapping"),
        (b"mock: \xff", "save the file as UTF-8"),
        ("inference: {publish: maybe}", "inference.publish: must be"),
        ("podExclude: [{}]", "would exclude every pod"),
        (resource("cuont: 1"), "mock.resources[0]: unknown key 'cuont'; did you mean count?"),
        (resource("count: -1"), "mock.resources[0].count: '-1' is not a whole number"),
        (resource("count: 1000000001"), "the limit of 1000000000"),
        (resource("count: 1, zones: {0: 1}"), "exactly one of count, zones and countFrom"),
        (resource("zones: {64: 1}"), "less than or equal to 63"),
        (resource("countFrom: {}"), "exactly one of nodeLabel"),
        (resource("transport: node-status"), "or add hami"),
        (resource("count: 1, devices: [{path: /dev/../etc/shadow}]"), "without .."),
        (resource("count: 1, devices: [{path: /dev//etc/shadow}]"), "below /dev"),
        (resource("count: 1, devices: [{path: /dev/a*, containerPath: /dev/b}]"), "end it with /"),
        (resource("count: 1, devices: [{path: /dev/a, permissions: x}]"), "r, w and m"),
        (resource("count: 1, devices: [{path: /dev/a}], transport: node-status"), "cannot carry devices"),
        (resource("count: 1}, {name: a/b, count: 2"), "an earlier entry"),
        ("mock: {resources: [{name: cpu, count: 1}]}", "not an extended resource"),
        ("mock: {resources: [{name: kubernetes.io/x, count: 1}]}", "not an extended resource"),
        ("mock: {hami: {configMap: hami}}", "namespace/name"),
        ("mock: {startupTaint: 'a/b:NoSchedule'}", "is not a key"),
        ("mock: {startupTaint: node.kubernetes.io/not-ready}", "another controller's"),
        pytest.param("#" * (2 << 20), "limit of 1 MiB", id="large"),
        pytest.param("[" * 100_000, "limit of 50 levels", id="deep"),
        pytest.param(BOMB, "aliases expanded", id="bomb"),
        ("&a [*a]", "aliases expanded"),
    ],
)
def test_a_wrong_config_names_the_key_and_the_fix(file, text, message):
    with pytest.raises(BadInputError) as error:
        read_config(file(text))
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found 0"),
        ("topologyManagerPolcy: restricted", "did you mean topologyManagerPolicy"),
        ("topologyManagerScope: node", "topologyManagerScope: must be"),
        pytest.param(KUBELET.replace("4", f"'{'9' * 5000}'"), "write a whole number", id="long-number"),
        pytest.param(BOMB, "aliases expanded", id="bomb"),
    ],
)
def test_a_wrong_kubelet_config_names_the_cause(file, text, message):
    with pytest.raises(FindingError, match=message):
        kubelet_config(file(text))


def test_kubelets_defaults_apply_and_other_documents_are_passed_over(file):
    text = "kind: InitConfiguration\n---\nkind: KubeletConfiguration\ntopologyManagerScope:\n"
    assert kubelet_config(file(text)) == KubeletConfig("none", "container")
