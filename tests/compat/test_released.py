"""What each release gave and took still holds. Keys, attributes, checks and kinds may be added."""

import json
import re
import shlex
import shutil
from copy import deepcopy
from dataclasses import asdict
from itertools import takewhile
from pathlib import Path

import pytest
import yaml

from hack.generate_manifests import CHART, render
from tests.compat.observe import COMMANDS, SNAPSHOTS, observe_daemon
from tests.compat.observe_webhook import observe_webhook
from tests.support.models import key_paths
from tests.testbed.exporter import TOPO_UPDATER
from topo_updater.cli.commands import load_command
from topo_updater.cli.flags import parse_command_line
from topo_updater.cli.webhook import DEFAULT_SCHEDULERS
from topo_updater.config.file import Config
from topo_updater.findings import Kind
from topo_updater.mock.record import format_record, parse_record
from topo_updater.nrt.published import PublishedTopology
from topo_updater.webhook.steering.stamp import stamp_of

HERE = Path(__file__).parent
RELEASES = ["0.1.0", "0.2.0"]
WITH_WEBHOOK = RELEASES[1:]
CHANGED_VALUES = {
    "0.1.0": [".mock.surge was True, and is False"],
    "0.2.0": [
        f".webhook.schedulers was ['default-scheduler'], and is {[*DEFAULT_SCHEDULERS]}",
        ".webhook.resources.requests.memory was '128Mi', and is '325Mi'",
    ],
}
"""CHANGELOG.md has an upgrade step for each."""
PROSE = {"message", "fix", "cause", "note", "notes", "skippedBecause"}


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def todays_daemon():
    return observe_daemon(TOPO_UPDATER)


@pytest.fixture(scope="module")
def todays_webhook():
    return observe_webhook(TOPO_UPDATER)


def recorded(release, name):
    return yaml.safe_load((HERE / release / name).read_text())


def differences(old, new, path="", prose=PROSE):
    """Where `new` lacks or changes something of `old`."""
    if path.endswith(".attributes"):
        old, new = ({one["name"]: one["value"] for one in attributes} for attributes in (old, new))
    if isinstance(old, dict) and old.get("verdict") == "unknown":  # an answer in its place is a correction
        old = old | {key: new[key] for key in ("verdict", "containers")}
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new or (key in prose and type(value) is not type(new[key])):
                yield f"{path}.{key} is gone"
            elif key not in prose:
                yield from differences(value, new[key], f"{path}.{key}", prose)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{path}[{index}]", prose)
    elif (type(old), old) != (type(new), new):
        yield f"{path} was {old!r}, and is {new!r}"


def test_the_comparison_allows_additions_and_nothing_else():
    old = {"a": [{"b": 1, "message": "x"}]}
    assert not list(differences(old, {"a": [{"b": 1, "c": 2, "message": "y"}]}))
    for new in ({"a": []}, {"a": [{"b": 1}]}, {"a": [{"b": 1.0, "message": ""}]}, {}):
        assert list(differences(old, new))


@pytest.mark.parametrize("name", COMMANDS)
def test_outputs(cli, release, name):
    status, output, _ = cli(*COMMANDS[name])
    load = json.loads if name.endswith("json") else lambda text: list(yaml.safe_load_all(text))
    assert list(differences(load((HERE / release / name).read_text()), load(output))) == []
    assert status == recorded(release, "statuses.json")[name]


@pytest.mark.parametrize("name", SNAPSHOTS)
def test_a_saved_snapshot_opens_whole(cli, name):
    stored = json.loads(SNAPSHOTS[name].read_text())
    again = json.loads(cli("dump", "--from", SNAPSHOTS[name], "--save", "-")[1])
    assert list(differences(stored, again, prose={"savedAt", "savedBy"})) == []


def test_a_record_on_the_node_opens_whole(release):
    text = json.dumps(recorded(release, "daemon.json")["record"], separators=(",", ":"))
    assert format_record(parse_record(text)) == text


def test_what_the_daemon_publishes_and_serves(release, todays_daemon):
    old, new = recorded(release, "daemon.json"), deepcopy(todays_daemon)
    for seen in (old, new):
        report = seen["doctor"]["output"]
        report["checks"] = {check["name"]: check for check in report["checks"]}
        if release == "0.1.0":  # it was silent on a missing ConfigMap
            faults = report["checks"]["mock-resources"]["faults"]
            faults[:] = [one for one in faults if "ConfigMap" not in one["message"]]
        seen["overlay"] = list(yaml.safe_load_all(seen["overlay"]))
    assert list(differences(old, new)) == []


@pytest.mark.parametrize("release", WITH_WEBHOOK)
def test_each_pod_gets_the_same_term(release, todays_webhook):
    assert todays_webhook["terms"] == recorded(release, "webhook.json")["terms"]


@pytest.mark.parametrize("release", WITH_WEBHOOK)
def test_a_blocking_pod_gets_the_same_label_and_an_old_stamp_still_holds(release, todays_webhook):
    def checked_labels(blocked):
        # The object names its pods by their UIDs, so each run has a stamp of its own.
        stamp = stamp_of(PublishedTopology.of(blocked["object"]))
        labels = {label for of_pod in blocked["labels"].values() for label in of_pod.items()}
        assert {value for _, value in labels} == {stamp}
        return {key for key, _ in labels}

    old, new = recorded(release, "webhook.json")["blocked"], todays_webhook["blocked"]
    assert checked_labels(new) == checked_labels(old)


@pytest.mark.parametrize("release", WITH_WEBHOOK)
def test_the_record_of_pods_in_flight_has_the_same_form(release, todays_webhook):
    def form(seen):
        return re.sub(r"^\d+ ", "VERSION ", seen["annotation"]).replace(seen["podUid"][-12:], "POD")

    assert form(todays_webhook["inFlight"]) == form(recorded(release, "webhook.json")["inFlight"])


@pytest.mark.parametrize(
    ("release", "line"),
    [(release, line) for release in RELEASES for line in recorded(release, "flags.json")["lines"]],
    ids=lambda text: text[:60],
)
def test_command_lines(release, line):
    words = shlex.split(line)
    variables = list(takewhile(lambda word: "=" in word, words))
    environ = {"NODE_NAME": "node"} | dict(variable.split("=") for variable in variables)
    name, *arguments = words[len(variables) :]
    command = load_command(name).COMMAND
    settings, options = parse_command_line(command, arguments, environ)
    found = {key.replace("_", "-"): value for key, value in (asdict(settings) | vars(options)).items()}
    found["operand"] = next(iter(options.operands), None)
    expected = recorded(release, "flags.json")["defaults"] | recorded(release, "flags.json")["lines"][line]
    if line == "webhook":  # the default has gained schedulers
        found["schedulers"] &= {"default-scheduler"}
    assert list(differences(expected, json.loads(json.dumps(found, default=str)))) == []


def test_finding_kinds_and_config_keys(release):
    names = recorded(release, "names.json")
    assert set(names["findingKinds"]) <= set(Kind)
    assert set(names["configKeys"]) <= set(key_paths(Config))


def test_chart_values(release, tmp_path):
    changed = list(
        differences(recorded(release, "values.yaml"), yaml.safe_load((CHART / "values.yaml").read_text()))
    )
    assert changed == CHANGED_VALUES.get(release, [])
    assert render(f"--values={HERE / release}/values.yaml") == render()
    # As under `helm upgrade --reuse-values`, where the release's values are the only defaults.
    shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(HERE / release / "values.yaml", tmp_path / "chart")
    values = ("--set=mock.enabled=true", "--set=mock.surge=true", "--set=config.mock.startupTaint=a/b")
    assert render(*values, chart=tmp_path / "chart") == render(*values)

    def keys(schema):
        return {name: keys(inner) for name, inner in schema.get("properties", {}).items()}

    today = json.loads((CHART / "values.schema.json").read_text())
    assert list(differences(keys(recorded(release, "values.schema.json")), keys(today))) == []
