import pytest

from topo_updater.config.reloader import ConfigReloader

TEXT = "excludeList: {'*': [cpu]}"


@pytest.fixture
def reload(world, tmp_path):
    (tmp_path / "config").write_text(TEXT)
    reloader = ConfigReloader(tmp_path / "config", world.clock)
    world.manager.add("reloader", reloader, world.manager.resync)

    def excluded():
        world.manager.resync.fire()
        world.run(3600)
        return reloader.config.value.exclude_list

    return excluded


def test_a_wrong_or_missing_file_keeps_the_last_good_config_and_an_empty_one_does_not(
    world, tmp_path, reload
):
    (tmp_path / "config").write_text("exludeList: {}")
    assert reload() == {"*": ("cpu",)} and "did you mean" in world.findings()["config-invalid"]
    (tmp_path / "config").unlink()
    assert reload() == {"*": ("cpu",)} and "has gone" in world.findings()["config-invalid"]
    (tmp_path / "config").touch()
    assert (reload(), world.findings()) == ({}, {})


def test_a_file_that_is_empty_only_while_an_editor_saves_changes_nothing(world, tmp_path, reload):
    (tmp_path / "config").write_text("")
    sleep = world.clock.sleep
    world.clock.sleep = lambda seconds: ((tmp_path / "config").write_text(TEXT), sleep(seconds))
    assert reload() == {"*": ("cpu",)} and not world.log
