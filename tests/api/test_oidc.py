"""`kubectl topo` and the real kubectl share an OIDC login, and neither logs the other out."""

import base64
import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import yaml

from tests.support.cluster import grant, rule
from tests.testbed.api import PODS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.issuer import CLIENT_ID, Issuer
from tests.testbed.waiting import until
from topo_updater.cluster.client import Client
from topo_updater.runtime import Clock

OURS = (TOPO_UPDATER.with_name("kubectl-topo"), "nodes")
KUBECTL = ("kubectl", "get", "--raw", "/api/v1/nodes")
EXPIRED = "e30.{}.c2ln".format(base64.urlsafe_b64encode(b'{"exp":1000}').decode())
KUBECONFIG = """\
# Zoë's clusters
current-context: work
clusters:
- name: work
  cluster: {{server: "https://{address[0]}:{address[1]}", certificate-authority: {authority}}}
contexts:
- name: work
  context: {{cluster: work, user: me}}
users:
- name: other
  user: {{token: "1e3", username: "n"}}  # without their quotes, Go would not take these for text
- name: me
  user:
    auth-provider:
      name: oidc
      config:
        client-id: {client}
        id-token: {expired}
        refresh-token: refresh-0
        idp-issuer-url: {issuer}
        idp-certificate-authority: {authority}
"""


@pytest.fixture(scope="module")
def id_token(bed):
    """A service account's token is a JWT that the API server takes."""
    token = grant(bed, "reader", rule("", "nodes pods", "list"), rule("topology.node.k8s.io", "*", "list"))
    until(lambda: bed.api.call("GET", PODS, token=token))
    return token


@pytest.fixture
def issuer(bed, id_token):
    with Issuer(bed.folder / "tls.crt", bed.folder / "tls.key", id_token) as server:
        yield server


@pytest.fixture
def file(bed, issuer, tmp_path):
    values = {"address": bed.address, "authority": bed.folder / "tls.crt", "issuer": issuer.url}
    path = tmp_path / "config"
    path.write_text(KUBECONFIG.format(client=CLIENT_ID, expired=EXPIRED, **values))
    return path


@pytest.fixture
def run(bed):
    def run_with(command, *files, check=True):
        return bed.launcher.run(*command, env={"KUBECONFIG": ":".join(map(str, files))}, check=check)

    return run_with


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def saved(file):
    users = yaml.safe_load(file.read_text().replace("\t", " "))["users"]
    return next(entry["user"]["auth-provider"]["config"] for entry in users if entry["name"] == "me")


def expire(file):
    edit(file, saved(file)["id-token"], EXPIRED)


@pytest.mark.parametrize(
    ("secret", "in_header", "rotates"),
    [("a:b+c", True, True), ("a:b+c", False, True), ("", False, True), ("", True, False)],
)
def test_we_and_kubectl_take_turns_to_refresh(run, issuer, file, secret, in_header, rotates):
    issuer.secret, issuer.wants_client_in_header, issuer.rotates = secret, in_header, rotates
    if secret:
        edit(file, "client-id:", f"client-secret: {secret}\n        client-id:")
    for refreshes, (first, second) in enumerate([(OURS, KUBECTL), (KUBECTL, OURS), (OURS, KUBECTL)], 1):
        expire(file)
        run(first, file)
        run(second, file)
        assert issuer.refreshes == refreshes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_the_tokens_change(run, issuer, file, encoding):
    before = file.read_text().replace("\n", "\r\n")
    file.write_bytes(before.encode(encoding))
    run(OURS, file)
    after = before.replace(EXPIRED, f'"{issuer.id_token}"').replace("refresh-0", '"refresh-1"')
    assert file.read_bytes() == after.encode(encoding)
    assert list(file.parent.iterdir()) == [file]
    run(KUBECTL, file)


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("line", ["", "id-token:", 'id-token: ""', f"id-token: >-\n          {EXPIRED}"])
def test_an_id_token_that_is_missing_empty_or_folded(run, issuer, file, line, as_json):
    edit(file, f"id-token: {EXPIRED}", line)
    if as_json:
        file.write_text(json.dumps(yaml.safe_load(file.read_text()), indent="\t"))
    run(OURS, file)
    run(KUBECTL, file)
    assert issuer.refreshes == 1 and saved(file)["refresh-token"] == "refresh-1"
    assert not as_json or json.loads(file.read_text())


def test_the_first_file_with_the_user_gets_the_tokens_and_keeps_its_links_and_its_mode(run, file, tmp_path):
    text = file.read_text()
    without_user = text.partition("users:")[0]
    first, link, hard_link, last = (tmp_path / name for name in ("first", "link", "hard-link", "last"))
    first.write_text(without_user)
    last.write_text(text)
    link.symlink_to(file)
    hard_link.hardlink_to(file)
    file.chmod(0o640)
    run(OURS, first, tmp_path / "missing", link, last)
    assert saved(hard_link)["refresh-token"] == "refresh-1"
    assert link.is_symlink() and file.stat().st_mode & 0o777 == 0o640
    assert (first.read_text(), last.read_text()) == (without_user, text)
    run(KUBECTL, first, link, last)


@pytest.mark.parametrize(
    ("obstacle", "says"),
    [
        ("read-only file", "config cannot be written"),
        ("read-only folder", "config.lock cannot be written"),
        ("no room", "with room on the disk"),
        ("lock", "if no kubectl is running, delete"),
        ("pipe", "no regular file"),
        ("anchor", "YAML anchor"),
    ],
)
def test_a_token_that_could_not_be_saved_is_not_spent(run, issuer, file, obstacle, says):
    command = OURS
    if obstacle.startswith("read-only"):
        (file if obstacle.endswith("file") else file.parent).chmod(0o500)
        if os.geteuid() == 0:
            command = ("setpriv", "--bounding-set=-dac_override", *OURS)
    elif obstacle == "no room":
        command = ("prlimit", f"--fsize={file.stat().st_size}", "env", "PYTHONDONTWRITEBYTECODE=1", *OURS)
    elif obstacle == "lock":
        Path(f"{file}.lock").touch()
    elif obstacle == "pipe":
        command = ("sh", "-c", 'cat "$KUBECONFIG" | "$@" --kubeconfig=/dev/stdin', "sh", *OURS)
    else:
        edit(file, "refresh-0", "&token refresh-0\n        copy: *token")
    before = {path: path.read_bytes() for path in file.parent.iterdir()}
    result = run(command, file, check=False)
    assert (result.returncode, issuer.refreshes) == (2, 0) and says in result.stderr
    assert {path: path.read_bytes() for path in file.parent.iterdir()} == before


def test_what_kubectl_writes_during_our_refresh_is_kept(run, issuer, file):
    issuer.before_answer = lambda: run(("kubectl", "config", "set-context", "added"), file)
    run(OURS, file)
    assert "name: added" in file.read_text() and saved(file)["refresh-token"] == "refresh-1"


def test_a_login_during_our_refresh_is_kept(run, issuer, file):
    issuer.before_answer = lambda: edit(file, "refresh-0", "of-a-new-login")
    run(OURS, file)
    assert saved(file)["refresh-token"] == "of-a-new-login"


def test_a_lock_that_is_left_behind_during_our_refresh_does_not_lose_the_tokens(run, issuer, file):
    lock = Path(f"{file}.lock")
    issuer.before_answer = lock.touch
    run(OURS, file)
    assert saved(file)["refresh-token"] == "refresh-1" and lock.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_command_that_is_interrupted_saves_the_tokens_first(bed, issuer, file, number):
    started = threading.Event()
    issuer.before_answer = lambda: started.wait() and command.send_signal(number)
    # A test run in the background passes on that it ignores SIGINT.
    command = bed.launcher.popen(("env", "--default-signal", *OURS), {"KUBECONFIG": str(file)})
    started.set()
    assert command.wait() != 0 and saved(file)["refresh-token"] == "refresh-1"


def test_two_commands_at_once_refresh_once(bed, issuer, file):
    def one_waits():
        waiting = (line.split() for line in Path("/proc/locks").read_text().splitlines() if "->" in line)
        return any(str(command.pid) in words for words in waiting for command in commands)

    commands = []
    issuer.before_answer = lambda: until(one_waits, 25)
    for _ in range(2):
        commands.append(bed.launcher.popen(OURS, {"KUBECONFIG": str(file)}, stdout=subprocess.DEVNULL))
    assert [command.wait() for command in commands] == [0, 0] and issuer.refreshes == 1


def test_an_answer_without_an_id_token_still_has_the_next_refresh_token(run, issuer, file):
    issuer.id_token = ""
    assert "with the scope openid" in run(OURS, file, check=False).stderr
    assert saved(file)["refresh-token"] == "refresh-1"


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("refresh-0", "SECRET", "refused a refresh (invalid_grant); log in again\n"),
        ("\n        idp-cert", "/wrong\n        idp-cert", "check its idp-issuer-url"),
        ("idp-certificate-authority", "unknown", "CERTIFICATE_VERIFY_FAILED"),
    ],
)
def test_a_refresh_that_fails_names_its_cause_and_no_secret(run, file, old, new, says):
    edit(file, old, new)
    before = file.read_text()
    result = run(OURS, file, check=False)
    assert result.returncode == 2 and says in result.stderr and "SECRET" not in result.stderr
    assert file.read_text() == before


def test_a_running_client_refreshes_its_token_before_it_expires(issuer, file):
    clock = Clock()
    client = Client(file, clock)
    client.call("GET", PODS)
    assert issuer.refreshes == 1
    expiry = json.loads(base64.urlsafe_b64decode(issuer.id_token.split(".")[1] + "=="))["exp"]
    clock.wall = lambda: expiry - 5
    client.call("GET", PODS)
    assert issuer.refreshes == 2 and saved(file)["refresh-token"] == "refresh-2"
