"""Nothing leaves the machine, and nothing is left in the user's home."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from command import NLOS

UNSHARE = ["unshare", "--map-root-user", "--net"]
API = """
import sys
from nlos_perception.trained.model import Model
assert "onnxruntime" not in sys.modules
Model.load(sys.argv[1]).load_network("locator")
"""
NODE = """
import os, signal, sys, threading, time
from nlos_perception.nodes.pipeline import main

def stop_once_loaded():
    while "onnxruntime" not in sys.modules:
        time.sleep(0.05)
    os.kill(os.getpid(), signal.SIGTERM)

threading.Thread(target=stop_once_loaded, daemon=True).start()
main()
"""


@pytest.mark.parametrize("entry_point", ["command", "api", "node"])
def test_a_run_opens_no_outside_connection_and_stores_no_device_id(entry_point, bag, model, tmp_path):
    if subprocess.run([*UNSHARE, "true"]).returncode:
        pytest.skip("this user may not make a network namespace")
    command = {
        "command": [NLOS, "detect", bag, "--model", model, "--csv", tmp_path / "out.csv"],
        "api": [sys.executable, "-c", API, model],
        "node": [sys.executable, "-c", NODE, "--ros-args", "-p", f"model:={model}"],
    }[entry_point]
    (home := tmp_path / "home").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    result = subprocess.run(
        [*UNSHARE, sys.executable, Path(__file__).with_name("offline.py"), *command],
        env=environment | {"HOME": str(home), "ROS_HOME": str(tmp_path / "ros")},
        capture_output=True,
        text=True,
    )
    assert result.stdout.endswith("exit 0, 0 attempts to reach the outside\n"), result.stdout + result.stderr
    # onnxruntime writes its device id at once, and first reports some ten seconds later.
    assert not list(home.iterdir())


def test_the_container_takes_the_hosts_discovery_and_middleware_settings():
    services = YAML().load(Path(__file__).parents[1] / "docker/compose.yaml")["services"]
    assert {
        "ROS_AUTOMATIC_DISCOVERY_RANGE=${ROS_AUTOMATIC_DISCOVERY_RANGE:-LOCALHOST}",
        "RMW_IMPLEMENTATION",
        "ROS_DOMAIN_ID",
        "ROS_LOCALHOST_ONLY",
        "ROS_STATIC_PEERS",
        "ROS_DISCOVERY_SERVER",
        "ROS_SECURITY_ENABLE",
    } <= set(services["robot"]["environment"])
    assert services["training"]["network_mode"] == "none"
