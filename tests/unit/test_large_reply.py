"""When a large reply is fetched a second time."""

from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.support.scenes import scene
from topo_updater.daemon import large_reply


@pytest.mark.parametrize(
    ("sockets", "allocatable", "registered", "fetches"),
    [
        ({"a.sock": 1}, {"a/b": 1}, {}, [0, 0, 0]),
        ({}, {"a/b": 1}, {}, [1, 1, 0]),
        ({"a.sock": 1}, {"a/b": 0}, {}, [1, 0, 0]),
        ({"a.sock": 1}, {"a/b": 1}, {"a/b": frozenset()}, [1, 0, 0]),
    ],
    ids=["nothing", "socket", "node", "checkpoint"],
)
def test_only_a_socket_changes_before_kubelet_acts(monkeypatch, sockets, allocatable, registered, fetches):
    clock = Mock(return_value=0)
    monkeypatch.setattr(large_reply, "time", Mock(monotonic=clock))
    fetch = Mock(return_value=Mock(devices={"a/b": [Mock(ids=range(6000))]}))
    reply, state = large_reply.LargeReply(), replace(scene().state, registered={})
    reply.get(fetch, {"a.sock": 1}, {"a/b": 1}, state, "checkpoint")
    for clock.return_value, expected in zip((10, 20, 30), fetches, strict=True):
        fetch.reset_mock()
        reply.get(fetch, sockets, allocatable, replace(state, registered=registered), "checkpoint")
        assert fetch.call_count == expected
