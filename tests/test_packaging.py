import importlib
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nlos_perception.version import __version__

ROOT = Path(__file__).parents[1]


def test_runtime_wheel_contains_launch_files_and_nodes_but_no_commands(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src/nlos_perception", source, ignore=shutil.ignore_patterns("*.egg-info"))
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    wheel = zipfile.ZipFile(next(tmp_path.glob(f"nlos_perception-{__version__}-*.whl")))
    shared_files = [*ROOT.glob("launch/*.py"), *ROOT.glob("config/**/*.*")]
    expected = ["nodes/fastdds.xml", "py.typed"]
    expected += [f"share/nlos_perception/{path.relative_to(ROOT)}" for path in shared_files]
    assert [suffix for suffix in expected if not any(n.endswith(suffix) for n in wheel.namelist())] == []
    assert not [name for name in wheel.namelist() if "entry_points" in name or ".data/scripts" in name]
    scripts = {Path(file.filename).name: file for file in wheel.infolist() if "/lib/" in file.filename}
    assert set(scripts) >= {
        *["camera", "player", "rectify", "localizer", "classifier", "view", "monitor", "pipeline", "mirror"]
    }
    for node_name, file in scripts.items():
        assert file.external_attr >> 16 & 0o100, "not executable"
        assert callable(importlib.import_module(f"nlos_perception.nodes.{node_name}").main)
    player = subprocess.run([sys.executable, wheel.extract(scripts["player"], tmp_path)], capture_output=True)
    assert b"set the parameter `bag`" in player.stderr


def test_derived_requirements_and_versions_are_up_to_date():
    for path, expected in runpy.run_path(ROOT / "requirements/generate.py")["generate_files"]().items():
        assert path.read_text() == expected, f"{path}: run `make lock`"


def test_lock_pins_every_declared_dependency_and_names_no_host_or_path():
    lock = (ROOT / "requirements/lock.txt").read_text()
    assert "/" not in lock
    pins = {pin.name: next(iter(pin.specifier)).version for pin in map(Requirement, lock.splitlines())}
    groups = list(tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"].values())
    for path in ROOT.glob("src/*/pyproject.toml"):
        project = tomllib.loads(path.read_text())["project"]
        groups += [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    for requirement in (Requirement(line) for group in groups for line in group):
        if requirement.name != "nlos_perception":
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, "run `make lock`"
