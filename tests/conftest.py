"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest

from programs import ROOT, SOAK, Pair, Tandem


def pytest_collection_modifyitems(config, items):
    if not SOAK:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


@pytest.fixture(scope="session")
def build():
    """The build folder under test: $TANDEM_BUILD, or build/."""
    return Path(os.environ.get("TANDEM_BUILD", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def samples():
    """Trained models from elsewhere, which are not part of the project."""
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture(scope="session")
def tandem(build):
    return Tandem(build)


@pytest.fixture
def make_pair(build, tmp_path_factory):
    """Makes Pairs, not yet started, and checks at the end that their daemons stop cleanly."""
    pairs = []

    def make(*models, **settings):
        pairs.append(Pair(build, tmp_path_factory.mktemp("pair"), *models, **settings))
        return pairs[-1]

    yield make
    try:
        for pair in pairs:
            pair.stop()
    finally:
        for pair in pairs:
            pair.kill()
