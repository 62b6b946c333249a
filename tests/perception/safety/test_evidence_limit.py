"""Camera evidence raises the limit only as far as it proves, and only while it is fresh."""

from dataclasses import replace

import numpy as np
import pytest

from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason, Status
from nlos_perception.safety.monitor import SafetyMonitor
from nlos_perception.safety.obstacles import build_hidden_occupancy, select_obstacle_points
from planar_world import build_corridor, create_evidence, get_positions, plan_drive, run_drive, to_stamp

DRIVE = plan_drive(-7, -0.3)
X = get_positions(DRIVE)
JUNCTION = build_corridor(2.0)


@pytest.fixture(scope="module")
def geometry_limits():
    return run_drive(SafetyMonitor(), JUNCTION, DRIVE)[0]


def test_regions_have_a_stable_id_an_edge_and_points_that_lead_out():
    geometries = []
    run_drive(SafetyMonitor(), JUNCTION, plan_drive(-4.5, -1), observe=lambda g, _: geometries.append(g))
    assert {(g.regions[0].name, g.regions[0].side) for g in geometries} == {("1-left", 1)}
    region = geometries[-1].regions[0]
    np.testing.assert_allclose(region.edge, (0, 1), atol=0.2)
    in_junction = (np.abs(region.points[:, 0] - 1) < 0.6) & (region.points[:, 1] > 2)
    assert in_junction.sum() > 10 and (region.directions[in_junction, 1] < -0.7).all()
    assert region.exit_distances_m.min() == 0 and 2 < region.exit_distances_m.max() < 2.5


def test_no_motion_raises_the_limit_but_leaves_room_for_someone_who_stands(geometry_limits):
    limits, evidence = run_drive(SafetyMonitor(), JUNCTION, DRIVE, observe=create_evidence)
    assert (limits >= geometry_limits).all()
    assert (1 / limits[10:] - 1).sum() < 0.4 * (1 / geometry_limits[10:] - 1).sum()
    assert limits.min(initial=1, where=X > -1) < 0.9 and evidence[-10].status == Status.CLEAR


def test_evidence_on_deep_points_alone_gains_nothing(geometry_limits):
    def observe(geometry, stamp):
        return create_evidence(geometry, stamp, lambda region: region.exit_distances_m > 0.6)

    np.testing.assert_allclose(
        run_drive(SafetyMonitor(), JUNCTION, DRIVE, observe=observe)[0], geometry_limits
    )


@pytest.mark.parametrize(
    "fault",
    [
        lambda geometry, stamp: None,
        lambda geometry, stamp: create_evidence(geometry, to_stamp(3.9)),
        lambda geometry, stamp: create_evidence(geometry, stamp - 2 * 10**9),
        lambda geometry, stamp: create_evidence(geometry, stamp + 60 * 10**9),
    ],
    ids=["silent", "repeated stamp", "late", "future"],
)
def test_evidence_expires(geometry_limits, fault):
    def observe(geometry, stamp):
        return (create_evidence if stamp < to_stamp(4) else fault)(geometry, stamp)

    limits, evidence = run_drive(SafetyMonitor(), JUNCTION, DRIVE, observe=observe)
    np.testing.assert_allclose(limits[46:], geometry_limits[46:])
    assert {(entry.status, entry.reason) for entry in evidence[46:]} == {(Status.BLIND, Reason.STALE)}


def test_two_cameras_each_prove_their_own_side():
    crossing = np.vstack([JUNCTION[1:], JUNCTION[1:, [0, 3, 2, 1]] * [1, -1, 1, -1]])

    def drive_with_cameras(sides):
        monitor = SafetyMonitor()

        def observe(geometry, stamp):
            for side in sides:
                report = create_evidence(
                    geometry,
                    stamp,
                    lambda region, side=side: np.full(len(region.points), region.side == side),
                )
                monitor.add_evidence(report, camera=str(side))

        limits, evidence = run_drive(monitor, crossing, plan_drive(-5, -1.5), observe=observe)
        return limits[-1], evidence[-1].status

    (none, _), one, both = map(drive_with_cameras, [(), (1,), (1, -1)])
    assert one == (pytest.approx(none, abs=0.05), Status.BLIND)
    assert both[0] > none + 0.25 and both[1] == Status.CLEAR


def test_object_is_reported_even_if_its_stamp_is_slightly_early():
    def observe(geometry, stamp):
        if stamp < to_stamp(5):
            return create_evidence(geometry, stamp)
        report = create_evidence(geometry, to_stamp(4.893), lambda region: region.exit_distances_m < 0)
        return [replace(entry, status=Status.OBJECT) for entry in report]

    _, evidence = run_drive(SafetyMonitor(), JUNCTION, DRIVE[:51], observe=observe)
    assert [entry.status for entry in evidence[-2:]] == [Status.CLEAR, Status.OBJECT]


def test_camera_fault_is_the_reason_only_where_someone_could_hide():
    def observe(_, stamp):
        return [Evidence(stamp, Status.BLIND, Reason.DARK)]

    _, evidence = run_drive(SafetyMonitor(), JUNCTION, plan_drive(-9, -2), observe=observe)
    assert (evidence[10].status, evidence[-1].reason) == (Status.INACTIVE, Reason.DARK)


def test_obstacle_points_lie_behind_the_edge_until_the_camera_proves_it_motionless():
    def find_points(observe):
        monitor, drive = SafetyMonitor(), plan_drive(-5, -1.5)
        run_drive(monitor, JUNCTION, drive, observe=observe)
        hazards = monitor.mapper.hazards
        grid = build_hidden_occupancy(hazards, monitor.summarize_evidence(to_stamp(drive[-1][0])))
        return select_obstacle_points(hazards, grid, monitor.dynamics.required_distance_m)

    points = find_points(None)
    assert len(points) >= 4 and (points[:, 1] > 1).all()
    assert not len(find_points(create_evidence))
