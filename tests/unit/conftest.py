import random
import tempfile
from pathlib import Path

import pytest
import structlog

from tests.support.virtual import World


@pytest.fixture
def world():
    random.seed(1)  # for the jitter
    with structlog.testing.capture_logs() as log:
        made = World()
        made.log = log
        yield made


@pytest.fixture
def short_path():
    """A folder whose path leaves room for the name of a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)
