"""The speed limit at a measured site, whose walls are the geometry."""

from dataclasses import replace

import numpy as np
import pytest

from nlos_perception.detection.evidence import Evidence, Signal
from nlos_perception.detection.status import Basis, Status
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.monitor import SafetyMonitor
from nlos_perception.trained.coverage import Coverage
from nlos_perception.trained.model import Model
from planar_world import build_corridor, plan_drive, run_drive, to_stamp


def compute_limit(site, status, camera_pose=None, evidence_age_s=0):
    monitor = SafetyMonitor([site])
    camera_pose = None if camera_pose is None else np.array(camera_pose)
    for time_s in np.arange(0, 1, 0.1):
        stamp = to_stamp(time_s - evidence_age_s)
        monitor.add_evidence(
            [Evidence(stamp, status, signal=Signal(sensitivity=1e6), camera_pose=camera_pose)]
        )
        limit = monitor.compute_limit(to_stamp(time_s)).limit
    return limit


def build_site(model, shape, turn="left"):
    """A 3 m wide approach with legs of 2 × 3 m, all of which the camera covers."""
    site = Model.load(model)
    sizes = {"approach_width": 3, "hidden_width": 2, "hidden_length": 3}
    corner = site.site.corner.model_copy(update={"shape": shape, "turn": turn, **sizes})
    manifest = site.manifest.model_copy(update={"site": site.site.model_copy(update={"corner": corner})})
    cells = np.ones((1, 1, 48, 8))
    return replace(site, manifest=manifest, coverage=Coverage(np.array([0, -6, 0.25]), cells, cells, [0]))


def test_camera_with_no_pose_may_be_at_the_edge(model):
    site = build_site(model, "bend")
    assert (compute_limit(site, Status.CLEAR), compute_limit(site, Status.BLIND)) == (1, 0.3)
    assert 0.5 < compute_limit(site, Status.BLIND, (-2.5, -0.3, 0)) < 1
    assert compute_limit(site, Status.CLEAR, evidence_age_s=2) == 0.3


@pytest.mark.parametrize(("turn", "side"), [("left", 1), ("right", -1)])
def test_both_legs_of_a_tee_count(model, turn, side):
    tee = build_site(model, "tee", turn)
    limits = [compute_limit(tee, Status.BLIND, (-1, y * side, 0)) for y in (-0.4, -2.6, -1.5)]
    assert limits[0] == limits[1] == 0.3 < limits[2]


def test_clear_site_raises_the_limit_of_a_scan(model):
    leg_walls = [(-0.2, 1, 0, 9), (2, 1, 2.2, 9)]
    boxes = np.vstack([build_corridor(2.0), leg_walls])

    def drive_past(status):
        monitor = SafetyMonitor([build_site(model, "bend")], Setup(corner_pose=(0, 1, 0)))
        drive = plan_drive(-4, -1.5)
        for step in drive:
            signal = Signal(sensitivity=1e6)
            monitor.add_evidence([Evidence(to_stamp(step[0]), status, basis=Basis.PRESENCE, signal=signal)])
            limits, _ = run_drive(monitor, boxes, [step])
        return limits[-1]

    assert drive_past(Status.CLEAR) > drive_past(Status.BLIND) + 0.15
