"""`kubectl topo` on a real API server, with objects as the daemon and NFD write them."""

import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

from tests.support.cluster import grant, rule
from tests.support.snapshots import DATA, group, holder, nrt_of, scene
from tests.testbed.api import NRTS, PODS
from tests.testbed.exporter import TOPO_UPDATER
from tests.testbed.karpenter import NODES
from tests.testbed.pods import GPU, deployment, limits, pod, unbound
from tests.testbed.waiting import until
from topo_updater.cli.main import main
from topo_updater.fleet import reader

KUBECTL_TOPO = TOPO_UPDATER.with_name("kubectl-topo")
TWO = unbound(pod("two", limits(2, 2)))
TWO["spec"]["tolerations"] = []


@pytest.fixture(scope="module")
def cluster(bed):
    """Each node has two GPUs in each zone, apart from NFD's with four."""
    resident = pod("split", limits(gpu=2))
    resident["metadata"]["labels"] = {"app.kubernetes.io/name": "topo-updater"}
    stored = bed.api.call("POST", PODS, resident | {"spec": resident["spec"] | {"nodeName": "split"}})
    split = holder("split", gpus=[group("g0", 0), group("g2", 1)], uid=stored["metadata"]["uid"])
    nfd = json.loads((DATA / "recordings/nfd-object.json").read_text())
    del nfd["attributes"][-1]
    objects = {"free": nrt_of(scene()), "tainted": nrt_of(scene()), "split": nrt_of(scene(split))}
    objects |= {"behind": nrt_of(scene(split)), "nfd": nfd, "bare": None}
    for name, nrt in objects.items():
        amounts = {"cpu": "30", "memory": "57Gi", "pods": "110", GPU: "8" if name == "nfd" else "4"}
        made = {
            "metadata": {"name": name, "labels": {"name": name}},
            "status": {"capacity": amounts, "allocatable": amounts},
        }
        bed.api.call("POST", NODES, made)
        taints = [{"key": "a/b", "effect": "NoSchedule"}] * (name == "tainted")
        bed.api.call("PATCH", f"{NODES}/{name}", {"spec": {"taints": taints}})
        if nrt:
            bed.api.call("POST", NRTS, nrt | {"metadata": {"name": name}})
    return bed


@pytest.fixture
def topo(cluster):
    def run(*words, stdin=TWO, kubeconfig=cluster.admin_kubeconfig):
        env = {"KUBECONFIG": str(kubeconfig)}
        return cluster.launcher.run(KUBECTL_TOPO, *words, env=env, stdin=json.dumps(stdin), check=False)

    return run


def verdicts(result):
    return {one["node"]: one["pods"][0]["schedulable"] for one in json.loads(result.stdout)["nodes"]}


def test_nodes(topo):
    report = json.loads(topo("nodes", "-o", "json", "--size=2").stdout)
    marked = {one["node"]: one["status"] for one in report["nodes"] if one["status"] != "ok"}
    assert marked == {"bare": "missing", "behind": "stale"}
    assert report["stranded"] == [{"resource": GPU, "size": 2, "free": 18, "stranded": 2}]
    table = topo("--context", "bed", "nodes", "-l", "name in (split)").stdout.splitlines()
    assert table[1].split() == ["split", "single-numa-node/container", "14|16", "28Gi|29Gi", "1|1", "ok"]
    assert f"{GPU} 1 1 ##########.........." in " ".join(topo("nodes", "split").stdout.split())


def test_explain_groups_the_nodes_by_cause(topo):
    expected = {"bare": None, "behind": None, "free": True, "nfd": True, "split": False, "tainted": False}
    assert verdicts(topo("explain", "--all-nodes", "-ojson", "-")) == expected
    result = topo("explain", "-", stdin=deployment(TWO, 9))
    text = " ".join(result.stdout.split())
    assert (
        result.returncode == 0
        and "fits 2 of 6 nodes now, and perhaps 2 more" in text
        and "On 2 nodes, it would be aligned. free, nfd 6 of its 9 replicas" in text
    )
    assert "1 node, not now (TopologyAffinityError)" in text and "Another exporter wrote the object" in text


def test_objects_of_the_cluster_by_kind_and_name(topo, cluster):
    selective = TWO | {"spec": TWO["spec"] | {"nodeSelector": {"name": "free"}}}
    cluster.apply(selective, deployment(selective))
    for reference in ("pod/two", "deploy/two", "deployment.apps/two"):
        assert [name for name, fits in verdicts(topo("explain", reference, "-ojson")).items() if fits] == [
            "free"
        ]
    config = json.loads(cluster.admin_kubeconfig.read_text())
    config["contexts"].append(
        {"name": "ml", "context": config["contexts"][0]["context"] | {"namespace": "ml"}}
    )
    other = cluster.put("contexts.kubeconfig", config)
    assert "in the namespace ml" in topo("explain", "pod/two", "--context=ml", kubeconfig=other).stderr
    assert topo("-n", "default", "explain", "pod/two", "--context=ml", kubeconfig=other).returncode == 0


def test_a_pod_that_is_bound_gets_one_note(topo):
    text = " ".join(topo("explain", "pod/split").stdout.split())
    assert text.count("a second one") == 1 and "already bound to split" in text


def test_without_the_pods_the_objects_sums_serve(topo, cluster):
    token = grant(
        cluster,
        "viewer",
        rule("", "nodes", "list"),
        rule("topology.node.k8s.io", "noderesourcetopologies", "list"),
    )
    until(lambda: cluster.api.call("GET", NODES, token=token))
    result = topo("explain", "-ojson", "-", kubeconfig=cluster.kubeconfig("viewer", token))
    assert {name: verdicts(result)[name] for name in ("free", "split", "nfd")} == {
        "free": True,
        "split": False,
        "nfd": None,
    }
    assert "The pods were not read" in result.stdout


def test_in_a_large_cluster_a_daemon_that_is_not_ready_marks_its_node(cluster, monkeypatch, capsys):
    monkeypatch.setattr(reader, "MAX_PODS_READ", 0)
    monkeypatch.setattr(reader, "MAX_NODES_ASKED", 0)
    assert main(["nodes", "-ojson", f"--kubeconfig={cluster.admin_kubeconfig}"]) == 0
    stale = {
        one["node"]: one["staleBecause"]
        for one in json.loads(capsys.readouterr().out)["nodes"]
        if one["staleBecause"]
    }
    assert stale == {"split": "the node's topo-updater is not ready"}


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["nodes", "--context=nope"], 2, "check --context"),
        (["nodes", "-l", "a b"], 2, "not a label selector"),
        (["nodes", "../x"], 2, "not an object's name"),
        (["nodes", "absent"], 1, "has no Node 'absent'"),
        (["explain", "job/absent"], 1, "there is no job/absent"),
        (["explain", "pod/a", "-n", "../x"], 2, "not an object's name"),
    ],
)
def test_wrong_usage(topo, words, status, message):
    result = topo(*words)
    assert result.returncode == status and message in result.stderr


def test_kubectls_habits(topo, cluster):
    cluster.apply(TWO | {"metadata": {"name": "habit", "namespace": "default"}})
    expected = json.loads(topo("explain", "pod/habit", "-ojson").stdout)
    assert yaml.safe_load(topo("-ndefault", "explain", "pod", "habit", "-o", "yaml").stdout) == expected
    assert "in the namespace ml" in topo("explain", "pod", "habit", "-nml").stderr
    assert yaml.safe_load(topo("nodes", "-oyaml").stdout) == json.loads(topo("nodes", "-ojson").stdout)
    assert "you may not list" in topo("--as", "zoe", "nodes").stderr
    assert topo("nodes", "--as=zoe", "--as-group=a", "--as-group=system:masters", "-n", "ml").returncode == 0
    path = f"{KUBECTL_TOPO.parent}:{cluster.launcher.environment['PATH']}"
    completed = cluster.launcher.run("kubectl", "__complete", "topo", "no", env={"PATH": path}).stdout
    assert completed.startswith("nodes\t")


def test_it_needs_nothing_of_linux_and_shows_progress_on_a_terminal(cluster):
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['inotify_simple', 'pyudev', 'pynvml', 'grpc']))\n"
        "from topo_updater.cli.main import kubectl_main; sys.exit(kubectl_main())"
    )
    reader, terminal = pty.openpty()
    for words in (["nodes"], ["explain", "-"]):
        command = [sys.executable, "-c", program, *words, f"--kubeconfig={cluster.admin_kubeconfig}"]
        subprocess.run(
            command, input=json.dumps(TWO).encode(), stdout=subprocess.DEVNULL, stderr=terminal, check=True
        )
        assert b"Reading the cluster" in os.read(reader, 1 << 16)
    imports = program.replace(
        "sys.exit(kubectl_main())", "from topo_updater.cli import doctor, dump, plan, slots"
    )
    subprocess.run([sys.executable, "-c", imports], check=True)


def _with_gpus(**amounts):
    nrt = nrt_of(scene())
    for zone in nrt["zones"]:
        zone["resources"] = [{"name": GPU, "capacity": "0", "allocatable": "0", "available": "0"} | amounts]
    return nrt


@pytest.mark.parametrize("available", ["0", "1e15"])
def test_an_object_whose_amounts_contradict_each_other_ends_no_command(topo, cluster, available):
    cluster.api.call("POST", NRTS, _with_gpus(available=available) | {"metadata": {"name": "bare"}})
    try:
        results = topo("nodes"), topo("nodes", "bare"), topo("explain", "-")
    finally:
        cluster.api.delete(f"{NRTS}/bare")
    assert [result.returncode for result in results] == [0, 0, 0]


def _with_cores(text):
    nrt = nrt_of(scene())
    nrt["zones"][0]["attributes"] = [{"name": "cores", "value": text}]
    return nrt


@pytest.mark.parametrize(
    ("cpus", "nrt", "cause"),
    [
        ("700e207", nrt_of(scene()), "'700e207' of cpu"),
        ("1e30", nrt_of(scene()), "of cpu"),
        ("30", _with_cores("0/0:0-65535 " * 100), "8192 CPUs"),
        ("30", _with_cores("0/0:" + "+".join(["0-65535"] * 50_000)), "8192 CPUs"),
        ("30", _with_cores("many"), "malformed"),
        ("30", _with_gpus(available="9e99"), "beyond any real"),
        (
            "30",
            nrt_of(scene()) | {"attributes": [{"name": "devices/a/b", "value": "0=1/1," * 5000}]},
            "128 sets",
        ),
        (
            "30",
            nrt_of(scene()) | {"zones": [{"name": f"node-{n}", "type": "Node"} for n in range(65)]},
            "64 zones",
        ),
    ],
    ids=range(8),
)
def test_one_odd_node_is_shown_as_unreadable_and_the_others_as_before(topo, cluster, cpus, nrt, cause):
    before = json.loads(topo("nodes", "-ojson").stdout)
    amounts = {"cpu": cpus, "memory": "57Gi", "pods": "110", GPU: "4"}
    cluster.api.call("POST", NODES, {"metadata": {"name": "zodd"}, "status": {"capacity": amounts}})
    cluster.api.call("PATCH", f"{NODES}/zodd", {"spec": {"taints": None}})
    cluster.api.call("POST", NRTS, nrt | {"metadata": {"name": "zodd"}})
    try:
        after, explained = json.loads(topo("nodes", "-ojson").stdout), topo("explain", "-ojson", "-")
    finally:
        cluster.api.delete(f"{NODES}/zodd")
        cluster.api.delete(f"{NRTS}/zodd")
    odd = after["nodes"].pop()
    assert after == before and odd["status"] == "unreadable" and cause in odd["unreadableBecause"]
    assert (verdicts(explained)["free"], verdicts(explained)["zodd"]) == (True, None)
