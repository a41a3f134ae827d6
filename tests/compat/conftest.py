import os
from pathlib import Path

import pytest
from fixtures import hosts, sandbox  # noqa: F401
from releases import Build
from survivors import write_lines

RELEASES = [Path(tree) for tree in os.environ["COORD_RELEASES"].split()]


@pytest.fixture(params=RELEASES, ids=lambda tree: tree.name)
def old(request):
    """Runs the test with each earlier release."""
    return Build(request.param / "build")


@pytest.fixture
def oldest():
    """For what only release 0.1.0 lacks."""
    return Build(RELEASES[0] / "build")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def records(data):
    return write_lines(data, 2000)
