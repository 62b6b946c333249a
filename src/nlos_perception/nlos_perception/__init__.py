"""The runtime: a ROS-free core, and thin nodes around it."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Set before onnxruntime loads, here or in a child process: it would send telemetry and store a device id.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from nlos_perception.corner.detector import Detector
    from nlos_perception.inputs.recording import Recording
    from nlos_perception.modes.setup import Setup
    from nlos_perception.safety.dynamics import Dynamics
    from nlos_perception.trained.building import load_model

__all__ = ["Detector", "Dynamics", "Recording", "Setup", "load_model"]

# Imported on first use, so that a node or a command loads only what it needs.
_MODULES = {
    "Detector": "corner.detector",
    "Dynamics": "safety.dynamics",
    "Recording": "inputs.recording",
    "Setup": "modes.setup",
    "load_model": "trained.building",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
