import os
import subprocess

import pytest

from tests.testbed.exporter import TOPO_UPDATER
from topo_updater import __version__
from topo_updater.cli import completion
from topo_updater.cli.flags import parse_command_line
from topo_updater.cli.main import COMMANDS, main
from topo_updater.cli.run import COMMAND


def settings(line, **environ):
    return parse_command_line(COMMAND, line.split(), environ)[0]


@pytest.mark.parametrize(
    "line", ["-sleep-interval=1m30s", "--sleep-interval 90s", "-sleep-interval 1s --sleep-interval=1.5m"]
)
def test_flags_follow_gos_rules(line):
    assert settings(line).sleep_interval == 90


def test_all_of_nfds_flags_are_taken():
    found = settings(
        "-oneshot -no-publish=F -kubeconfig=/k -port=8081 -watch-namespace=* "
        "-kubelet-config-uri=file:///c -v=4 "
        "-api-auth-token-file=/t -podresources-socket=unix:///s -config=/f "
        "-pods-fingerprint=false -kubelet-state-dir= "
        "-vmodule=a=1 -log_dir /x -log_file=/y -log_file_max_size=1 -log_backtrace_at=a:1 -stderrthreshold=2 "
        "-logtostderr -alsologtostderr=false -add_dir_header -one_output -skip_headers -skip_log_headers"
    )
    assert (found.oneshot, found.no_publish, found.pods_fingerprint, found.port) == (True, False, False, 8081)
    assert (list(map(str, found.pod_resources_sockets)), found.watch_namespace) == (["/s"], "")


def test_flags_beat_the_environment():
    assert settings("", NODE_NAME="a", TOPO_FLAG_PORT="9").port == 9
    assert settings("", NODE_NAME="a").node_name == "a"
    assert settings("--node-name=b", NODE_NAME="a").node_name == "b"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dump -sleep-intervall=3s", "did you mean --sleep-interval?"),
        ("dump -sleep-interval=60", "--sleep-interval: '60' is not a duration; give a unit"),
        ("dump -pods-fingerprint false", "only as --flag=value"),
        ("dump --colour", "unrecognized arguments: --colour; see --help"),
        ("dump --port=--", "'--' is not a whole number"),
        ("dump -oneshott", "did you mean --oneshot?"),
        ("dump --port", "--port needs a value"),
        ("dump --port=70000", "from 0 to 65535"),
        ("dump --node-name=../x", "not a Node name"),
        ("dump -o jsno", "did you mean json?"),
        ("dump --kubelet-config-uri=http://x", "must start with https:// or file://"),
        ("dump --kubeconfig=/nowhere", "cannot use the kubeconfig /nowhere"),
        ("dump --watch --from=x", "leave out --from"),
        ("dumb", "did you mean dump?"),
        ("explain", "needs POD.yaml"),
        ("overlay", "no API server is configured"),
        ("overlay --from-config --config=/nowhere", "does not exist"),
        ("", "name a command first"),
    ],
)
def test_wrong_usage_exits_2_with_the_fix(cli, line, message):
    status, output, errors = cli(*line.split())
    assert (status, output) == (2, "") and message in errors


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_version_works(cli, command):
    status, output, _ = cli(command, "--help")
    assert status == 0 and f" topo-updater {command}" in output.partition("Examples:")[2]
    assert cli(command, "-version") == cli("--version") == (0, f"topo-updater {__version__}\n", "")


@pytest.mark.parametrize(
    ("command", "shown", "hidden"),
    [
        ("run", "--port --dev-root", "--output --vmodule"),
        ("dump", "--save --sysfs-root --pods-fingerprint", "--port --sleep-interval --dev-root"),
        ("explain", "--from --kubelet-state-dir", "--pods-fingerprint --oneshot"),
        ("doctor", "--no-publish --dev-root", "--port"),
        ("overlay", "--from-config --kubeconfig", "--node-name --sysfs-root"),
    ],
)
def test_help_shows_only_the_flags_that_matter(cli, command, shown, hidden):
    words = set(cli(command, "--help")[1].split())
    assert set(shown.split()) <= words and not set(hidden.split()) & words


def plugin_help(capsys, command):
    with pytest.raises(SystemExit):
        main([command, "--help"], as_plugin=True)
    return set(capsys.readouterr().out.split())


def test_the_plugins_help_offers_no_flag_that_it_would_ignore(capsys):
    of_explain = plugin_help(capsys, "explain")
    assert {"--as", "--namespace", "--kubeconfig", "--topology-manager-policy"} <= of_explain
    assert not {"--node-name", "--sysfs-root"} & of_explain
    assert "--namespace" not in plugin_help(capsys, "nodes")


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ([""], ["doctor", "dump", "explain", "nodes", "plan", "slots", ":4"]),
        (["nodes", "--s"], ["--size", "--selector", ":4"]),
        (["explain", "-A", "--output", "y"], ["yaml", ":4"]),
        (["explain", "-o", "j"], ["json", ":4"]),
        (["explain", ""], [":0"]),
    ],
)
def test_kubectl_gets_its_completions(capsys, monkeypatch, words, offered):
    monkeypatch.setattr("sys.argv", ["kubectl_complete-topo", *words])
    completion.kubectl_main()
    assert [line.partition("\t")[0] for line in capsys.readouterr().out.splitlines()] == offered


def test_bash_completes_commands_and_flags():
    script = """
        eval "$(topo-updater completion bash)"
        for line in "du" "dump --wa"; do
            COMP_WORDS=(topo-updater $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMPREPLY=()
            _topo_updater_completion topo-updater; echo "${COMPREPLY[@]}"
        done
    """
    path = f"{TOPO_UPDATER.parent}:{os.environ['PATH']}"
    output = subprocess.check_output(["bash", "-c", script], env={"PATH": path}, text=True)
    assert output.splitlines() == ["dump", "--watch --watch-namespace"]


def test_the_plugins_help_has_only_its_own_commands_under_its_own_name(capsys):
    assert main(["--help"], as_plugin=True) == 0
    usage = capsys.readouterr().out
    commands = [line.split()[0] for line in usage.splitlines() if line.startswith("  ")]
    assert commands == ["explain", "nodes", "plan", "doctor", "dump", "slots"]
    for command in commands:
        with pytest.raises(SystemExit):
            main([command, "--help"], as_plugin=True)
        text = capsys.readouterr().out
        assert f"  kubectl topo {command}" in text and "topo-updater " not in usage + text
