"""The `nlos` command where the `train` extra is not installed."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np

from nlos_training.cli.main import TRAINING_LIBRARIES

WITHOUT_EXTRA = """
import json, sys
from importlib.machinery import PathFinder

missing, commands = json.loads(sys.argv[1])

class FilteredFinder(PathFinder):
    @classmethod
    def find_spec(cls, name, *rest):
        return None if name in missing else super().find_spec(name, *rest)

sys.meta_path[sys.meta_path.index(PathFinder)] = FilteredFinder
from click.testing import CliRunner
from nlos_training.cli.main import nlos
results = [CliRunner().invoke(nlos, arguments, catch_exceptions=False) for arguments in commands]
print(json.dumps([(result.exit_code, result.output) for result in results]))
"""


def test_commands_run_without_the_extra_or_name_the_install_command(bag, model, site_file, tmp_path):
    np.save(tmp_path / "matrix.npy", np.eye(8))
    running = [["detect", bag, "--model", model, "--csv", "out.csv"], ["mirror", "--help"]]
    running.append(["simulate", site_file, "--out", "simulated", "--seconds", "0.1"])
    training = [
        ["train", site_file],
        ["train", "--paired", bag, "--shown", "/hidden"],
        ["mirror", "factor", bag],
        ["mirror", "matrix", "matrix.npy"],
    ]
    commands = running + [[*arguments, "--out", "out"] for arguments in training]
    script = [sys.executable, "-c", WITHOUT_EXTRA, json.dumps([TRAINING_LIBRARIES, commands], default=str)]
    results = json.loads(subprocess.check_output(script, cwd=tmp_path))
    assert [code for code, _ in results] == [0] * len(running) + [1] * len(training), results
    for _, output in results[len(running) :]:
        assert re.fullmatch(r"Error: .*pip install .*nlos_training\[train\].*\n", output)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["matrix.npy", "out.csv", "simulated"]


def test_only_the_extra_installs_the_training_libraries():
    project = tomllib.loads((Path(__file__).parents[1] / "src/nlos_training/pyproject.toml").read_text())[
        "project"
    ]
    extra, required = " ".join(project["optional-dependencies"]["train"]), " ".join(project["dependencies"])
    assert all(name in extra and name not in required for name in TRAINING_LIBRARIES)
