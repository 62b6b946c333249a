import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock
from hypothesis import Phase, settings

from command import nlos
from filming import SimulatedCamera
from mirror_scene import make_clutter_scene
from nlos_perception.nodes.dds import get_profile_environment
from nlos_training.cli.main import nlos as command

# DDS stays on this machine, in a domain that test runs side by side are unlikely to share.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(1 + os.getpid() % 100)
os.environ.pop("ROS_STATIC_PEERS", None)
os.environ.update(get_profile_environment())

# Shrinking a failure of a simulated drive would take minutes.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")


@pytest.fixture
def ros(tmp_path):
    """A `ros.Graph`: starts real node processes and talks to them."""
    from ros import Graph

    graph = Graph(tmp_path)
    yield graph
    graph.close()


@pytest.fixture(scope="session")
def site_file():
    return Path(__file__).parents[1] / "config/sites/hallway.yaml"


def train_model(site_file, effort, tmp_path_factory, suffix=""):
    """A quickly trained model directory. While working on other code, NLOS_TEST_MODEL names one to reuse."""
    base = tmp_path_factory.getbasetemp()
    # Workers that run side by side share one.
    shared_directory = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    directory = Path(f"{os.environ.get('NLOS_TEST_MODEL') or shared_directory / 'model'}{suffix}")
    with FileLock(shared_directory / f"model{suffix}.lock"):
        if not directory.exists():
            nlos("train", site_file, "--out", directory, "--effort", effort)
    return directory


@pytest.fixture(scope="session")
def model(site_file, tmp_path_factory):
    return train_model(site_file, 0.15, tmp_path_factory)


@pytest.fixture(scope="session")
def office_model(site_file, tmp_path_factory):
    return train_model(site_file.with_name("office.yaml"), 0.1, tmp_path_factory, "-office")


@pytest.fixture(scope="session")
def bag(site_file, tmp_path_factory):
    """A simulated bag of the same site, with truth.csv inside."""
    directory = tmp_path_factory.mktemp("simulated") / "bag"
    nlos("simulate", site_file, "--out", directory, "--seconds", 2)
    return directory


@pytest.fixture(scope="session")
def hallway_camera(site_file):
    return SimulatedCamera(site_file, (0.3, 0))


@pytest.fixture
def hallway(hallway_camera):
    """A `filming.SimulatedCamera` of the same site."""
    hallway_camera.reset_noise()
    return hallway_camera


@pytest.fixture(scope="session")
def run():
    """Runs `nlos`, checks that it succeeds or that it fails with one line holding `error`."""

    def run(*arguments, error=None):
        result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
        assert bool(result.exit_code) == bool(error), result.output
        assert not error or error in result.output.splitlines()[-1]
        return result.output

    return run


@pytest.fixture(scope="session")
def scene(tmp_path_factory, run):
    """Simulated clutter: a bag of drifting shapes, and the transport learned from the patterns."""
    return make_clutter_scene(tmp_path_factory.mktemp("clutter"), run)
