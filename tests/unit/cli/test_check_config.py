import json

import pytest

from tests.support.snapshots import DATA

WIDE = f"a: &a {'x' * 400_000}\npodExclude: [{', '.join(['*a'] * 60_000)}]"
DEEP = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} {'[' * 40}*a{n}{']' * 40}\n" for n in range(60))


def test_a_good_file_gives_0(cli):
    assert cli("check-config", DATA / "config.yaml") == (0, f"{DATA}/config.yaml: ok\n", "")


def test_json_may_escape_an_emoji(cli, tmp_path):
    (tmp_path / "config").write_text(json.dumps({"\N{ROCKET} \\ud83d": {}}))
    assert "unknown key '\N{ROCKET} \\ud83d'" in cli("check-config", tmp_path / "config")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mock: {resuorces: []}", "mock: unknown key 'resuorces'; did you mean resources?"),
        (None, "No such file"),
        pytest.param(WIDE, "16 MiB of text, aliases expanded", id="wide"),
        pytest.param(DEEP, "the limit of 50 levels", id="deep"),
    ],
)
def test_a_wrong_file_gives_2_with_the_cause(cli, tmp_path, text, message):
    if text:
        (tmp_path / "config").write_text(text)
    status, output, errors = cli("check-config", tmp_path / "config")
    assert (status, output) == (2, "") and message in errors
