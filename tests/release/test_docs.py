"""The docs say what the code does."""

import re
import shlex
from importlib import import_module

import pytest
import yaml

from hack.generate_manifests import CHART, render
from tests.support.models import key_paths
from tests.support.snapshots import DATA
from tests.testbed.toolchain import REPO
from topo_updater.cli.flags import parse_command_line
from topo_updater.cli.main import COMMANDS
from topo_updater.config.file import Config
from topo_updater.doctor.checks import CHECKS
from topo_updater.doctor.cluster import checks as cluster_checks
from topo_updater.findings import Kind
from topo_updater.mock.record import parse_record
from topo_updater.parsing.documents import parse_documents
from topo_updater.settings import NODE_FLAGS

PAGES = {
    str(path.relative_to(REPO)): path.read_text() for path in [*REPO.glob("*.md"), *REPO.glob("docs/*.md")]
}


def blocks(label):
    found = [block for text in PAGES.values() for block in re.findall(rf"(?ms)^```{label}\n(.*?)^```$", text)]
    assert found
    return found


def first_column(page, heading):
    section = PAGES[f"docs/{page}.md"].split(f"## {heading}\n")[1].split("\n## ")[0]
    return {
        name for cell in re.findall(r"(?m)^\| (.*?) \|", section) for name in re.findall(r"`(.*?)`", cell)
    }


def test_tables_list_what_exists():
    assert first_column("configuration", "Commands") == set(COMMANDS)
    assert first_column("configuration", "Flags") == {f"--{flag.name}" for flag in NODE_FLAGS}
    assert first_column("troubleshooting", "Findings") == set(Kind)
    assert first_column("troubleshooting", "doctor") == set(CHECKS)
    assert first_column("troubleshooting", "The cluster") == set(cluster_checks.CHECKS)
    documented = {name.partition(".")[0] for name in first_column("install", "Chart values")}
    assert documented == yaml.safe_load((CHART / "values.yaml").read_text()).keys()


def test_the_documented_defaults_are_the_real_ones():
    rows = dict(re.findall(r"(?m)^\| `--([\w-]+)` \| (.*?) \|", PAGES["docs/configuration.md"]))
    fixed = {flag.name: flag.default for flag in NODE_FLAGS if isinstance(flag.default, str) and flag.default}
    assert {name: rows[name].strip("`") for name in fixed} == fixed


def test_every_config_key_is_documented():
    words = set(re.findall(r"\w+", PAGES["docs/configuration.md"]))
    assert "containerPath" in {path.rpartition(".")[2] for path in key_paths(Config)} <= words


def test_example_configs_values_and_records_are_valid(tmp_path):
    for block in blocks("yaml config"):
        assert Config.read(*parse_documents(block.encode())) != Config()
    for block in blocks("yaml values"):
        (tmp_path / "values.yaml").write_text(block)
        assert "kind: DaemonSet" in render(f"--values={tmp_path}/values.yaml")
        Config.read(yaml.safe_load(block).get("config", {}))
    assert all(map(parse_record, blocks("json record")))


def test_example_commands_parse():
    commands = {
        name: import_module(f"topo_updater.cli.{name.replace('-', '_')}").COMMAND for name in COMMANDS
    }
    text = "\n".join([*blocks("sh"), *(line for command in commands.values() for line in command.examples)])
    lines = re.findall(rf"(?:topo-updater|kubectl topo) ({'|'.join(COMMANDS)})\b([^|<>#\n]*)", text)
    assert len(lines) > 15
    for name, arguments in lines:
        parse_command_line(commands[name], shlex.split(arguments), {})


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.split()[2])
def test_example_output_is_the_real_one(cli, tmp_path, monkeypatch, block):
    """`...` stands for lines that are left out."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "node.json").write_bytes((DATA / "snapshot-v1.json").read_bytes())
    (tmp_path / "pod.yaml").write_text(blocks("yaml pod")[0])
    command, _, shown = block.partition("\n")
    output = cli(*command.split()[2:])[1]
    assert re.fullmatch(".*".join(map(re.escape, shown.split("\n...\n"))), output, re.S), output


def test_links_and_make_targets_exist():
    targets = set(re.findall(r"(?m)^([a-z-]+):.*## ", (REPO / "Makefile").read_text()))
    for page, text in PAGES.items():
        assert set(re.findall(r"(?m)(?:^|`|sudo )make ([a-z-]+)", text)) <= targets, page
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", text):
            target = ((REPO / page).parent / path) if path else REPO / page
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert target.exists() and (not anchor or anchor in slugs), (page, path, anchor)


def test_no_example_edits_what_helm_manages():
    """Helm 4 would refuse the release's next upgrade with a conflict."""
    assert not [block for block in blocks("sh") if re.search(r"kubectl.* (set image|edit) ", block)]
