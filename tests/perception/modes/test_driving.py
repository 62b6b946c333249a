"""A robot drives up to a T-junction, with a scan or with only a map."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from floors import MOUNT
from nlos_perception import Detector, load_model
from nlos_perception.detection.status import Reason, Status
from nlos_perception.floor_plan.plan import FloorPlan
from nlos_perception.geometry.poses import build_pose
from nlos_perception.modes.driving import DrivingRectifier
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.monitor import SafetyMonitor
from tee import PLAN, START_STAMP, build_frame, render_empty_scene, render_image, simulate_scan

FRAME_RATE_HZ = 10
LEFT, RIGHT = 1, -1


def get_driving_pose(time_s):
    return -4.5 + time_s, -1 + 0.05 * np.sin(2 * time_s), 0.1 * np.cos(2 * time_s)


def get_weaving_pose(time_s):
    return -5.5 + 0.8 * time_s, -1 + 0.1 * np.sin(2 * time_s), 0.25 * np.cos(2 * time_s)


def get_swerving_pose(time_s):
    return -4.5 + time_s, -1 + 0.2 * np.sin(2 * time_s), 0.4 * np.cos(2 * time_s)


def get_parked_pose(_):
    return get_driving_pose(1.5)


def get_left_walker(time_s):
    return 1.0, 3.9 - 1.2 * time_s


def process_drive(
    duration_s,
    model=None,
    get_person=lambda _: None,
    get_pose=get_driving_pose,
    get_odometry=None,
    inject_fault=lambda image, _: image,
    get_stamp_s=lambda time_s: time_s,
    map_error=(0.04, 0.04, 0.012),
    scanned_plan=PLAN,
    mount=MOUNT,
):
    """Return a detection per frame. With a `model` there is no scan; `map_error` changes twice a second."""
    detector, rng, detections = Detector(model), np.random.default_rng(0), []
    for time_s in np.arange(round(duration_s * FRAME_RATE_HZ)) / FRAME_RATE_HZ:
        pose, odometry, person = get_pose(time_s), (get_odometry or get_pose)(time_s), get_person(time_s)
        image, stamp = (
            inject_fault(render_image(pose, person, rng), time_s),
            START_STAMP + round(get_stamp_s(time_s) * 1e9),
        )
        scan = None if model else simulate_scan(stamp, odometry, odometry, person, rng, scanned_plan)
        error = np.multiply(map_error, np.cos(int(2 * time_s) + np.arange(3)))
        detections.append(
            detector.process_frame(build_frame(get_stamp_s(time_s), image, odometry, scan, error, mount))
        )
    return detections


def get_statuses(detections):
    return {detection.status for detection in detections}


def get_region(detection, side):
    return min(
        (leg for leg in detection.legs if leg.hidden.spot.side == side),
        key=lambda leg: leg.hidden.spot.edge[0],
    )


def has_motionless_points(detection):
    return any(leg.hidden.is_motionless.any() for leg in detection.legs)


@pytest.fixture(params=["scan", "map"])
def model(request, tee_model):
    return load_model(tee_model) if request.param == "map" else None


def test_an_empty_junction_is_blind_at_first_then_clear_and_raises_the_limit(model):
    detections = process_drive(3, model)
    assert get_statuses(detections[:5]) == {Status.BLIND}
    assert not any(map(has_motionless_points, detections[:5]))
    assert Status.OBJECT not in get_statuses(detections)
    assert np.mean([detection.status == Status.CLEAR for detection in detections[10:]]) >= 0.75
    last = detections[-1]
    assert last.speed_limit > last.geometry_speed_limit + 0.15
    for side in LEFT, RIGHT:
        occupancy = get_region(last, side).hidden
        is_near = np.hypot(*(occupancy.spot.points - occupancy.spot.edge).T) < 1.2
        assert occupancy.is_motionless[is_near & (occupancy.spot.exit_distances_m < 0.6)].mean() > 0.8
        assert (occupancy.log_likelihood_ratio[occupancy.is_motionless] < 0).all()


@pytest.mark.parametrize(("side", "mouth_y"), [(LEFT, 0), (RIGHT, -2)])
def test_a_walker_is_found_in_their_region_before_they_come_into_sight(model, side, mouth_y):
    def get_person(time_s):
        return 1.0, mouth_y + side * (3.9 - 1.2 * time_s)

    detections = process_drive(2.5, model, get_person)
    assert not PLAN.has_line_of_sight(np.array(get_driving_pose(2.5)[:2]), np.array(get_person(2.5)))
    regions = [get_region(detection, side) for detection in detections[19:]]
    assert Status.CLEAR not in {region.status for region in regions}
    assert {region.status for region in regions[2:]} == {Status.OBJECT}
    assert not any(region.hidden.is_motionless.any() for region in regions)
    assert np.linalg.norm(detections[-2].track.state[:2] - get_person(2.3)) < 0.8


def test_registration_keeps_a_change_of_light_beside_an_occluding_edge():
    def measure_changes(person):
        rectifier, monitor, rng = DrivingRectifier(Setup()), SafetyMonitor(), np.random.default_rng(0)
        for time_s in np.arange(9, 16) / 10:
            pose = get_driving_pose(time_s)
            frame = build_frame(time_s, render_image(pose, person if time_s > 1.4 else None, rng), pose)
            scan = simulate_scan(frame.stamp, pose, pose, None, rng)
            geometry = monitor.update_geometry(replace(frame.robot, scans=(scan,)), frame.stamp)
            (cells,) = rectifier.observe_cells(frame, geometry)
        return cells

    person, pose = (1.2, 1.6), get_driving_pose(1.5)
    empty, occupied = measure_changes(None), measure_changes(person)
    nearest = np.linalg.norm(occupied.positions[:, None] - empty.positions, axis=2).argmin(1)
    points = render_empty_scene(pose)[0].reshape(-1, 3)
    images = [render_image(pose, each, np.random.default_rng(0)) for each in (person, None)]
    pixels = [np.square(points - position).sum(1).argmin() for position in occupied.positions]
    expected = np.log(images[0] / images[1]).ravel()[pixels]
    assert expected.min() < -0.005
    assert (occupied.change - empty.change[nearest]) @ expected / (expected @ expected) > 0.8


def test_furniture_that_only_the_scan_plane_meets_does_not_blind_the_frame():
    # The images show the wall; the scan has a low cabinet 0.35 m in front of it.
    cabinet = np.array([(2, -1.6), (1.65, -1.6), (1.65, -0.4), (2, -0.4)])
    walls = np.concatenate([PLAN.walls, np.stack([cabinet[:-1], cabinet[1:]], 1)])
    detections = process_drive(2.5, scanned_plan=FloorPlan(walls, np.ones(len(walls), bool)))
    assert Status.OBJECT not in get_statuses(detections)
    assert {get_region(detection, LEFT).status for detection in detections[18:]} == {Status.CLEAR}


def test_a_person_in_plain_view_is_not_a_hidden_person():
    detections = process_drive(
        2.5,
        get_person=lambda time_s: (-1.0 - time_s, -0.4) if time_s > 0.3 else None,
        get_pose=lambda _: (-4.2, -1.2, 0.0),
    )
    assert Status.OBJECT not in get_statuses(detections)


def test_auto_exposure_and_rolling_bands_are_not_a_person():
    def add_webcam_effects(image, time_s):
        rows = np.arange(240)[:, None] / 240
        return (image * (1 + 0.1 * np.sin(5 * time_s)) * (1 + 0.04 * np.sin(19 * rows + 7 * time_s))) ** 1.15

    detections = process_drive(3, inject_fault=add_webcam_effects)
    assert Status.OBJECT not in get_statuses(detections)
    assert get_statuses(detections[-5:]) == {Status.CLEAR}


@pytest.mark.parametrize("stamp_jump_s", [0, 3.1, -0.107])
def test_a_person_who_stopped_is_remembered_across_a_gap_or_an_early_stamp(tee_model, stamp_jump_s):
    detections = process_drive(
        5,
        load_model(tee_model),
        lambda time_s: (1.0, 1 + 1.5 * max(2.3 - time_s, 0)),
        get_parked_pose,
        get_stamp_s=lambda time_s: time_s + stamp_jump_s * (time_s > 3.5),
    )
    assert detections[22].status == detections[-1].status == Status.OBJECT
    assert not get_statuses(detections[22:]) & {Status.CLEAR, Status.INACTIVE}


def test_a_person_who_stopped_is_forgotten_after_a_gap_of_hours():
    detections = process_drive(
        4.5,
        None,
        lambda time_s: (1.0, 1 + 1.5 * max(2.3 - time_s, 0)) if time_s < 3 else None,
        get_parked_pose,
        get_stamp_s=lambda time_s: time_s + 7200 * (time_s >= 3),
    )
    assert (detections[29].status, detections[-1].status) == (Status.OBJECT, Status.CLEAR)


def test_a_person_who_turns_back_is_forgotten():
    detections = process_drive(
        7, None, lambda time_s: (1.0, min(1 + 1.5 * abs(2.3 - time_s), 4.5)), get_parked_pose
    )
    assert (detections[22].status, detections[-1].status) == (Status.OBJECT, Status.CLEAR)


def cover_lens(image):
    return cv2.blur(image, (201, 201)) + 0.002 * np.random.default_rng(int(1e9 * image[0, 0])).random(
        image.shape
    )


@pytest.mark.parametrize(
    ("transform_image", "reason"),
    [
        (lambda image: 0.001 * image, Reason.DARK),
        (lambda image: 20 * image, Reason.GLARE),
        (cover_lens, Reason.COVERED),
        (lambda image: np.roll(image, 60, 0), Reason.MISREGISTERED),
    ],
)
def test_a_useless_image_is_blind(tee_model, transform_image, reason):
    detections = process_drive(
        1.8,
        load_model(tee_model),
        inject_fault=lambda image, time_s: transform_image(image) if time_s >= 1 else image,
    )
    assert get_statuses(detections[10:]) == {Status.BLIND}
    assert detections[-1].evidence.reason == reason
    assert not any(map(has_motionless_points, detections[10:]))


@pytest.mark.parametrize(("brightness", "status"), [(0.9, Status.CLEAR), (0.25, Status.BLIND)])
def test_a_region_that_is_too_dim_for_a_person_to_have_contrast_is_not_clear(brightness, status):
    def dim_left_side(image, time_s):
        return image * np.interp(
            render_empty_scene(get_parked_pose(time_s))[0][..., 1], [0.2, 0.6], [1, brightness]
        )

    last = process_drive(1.8, get_pose=get_parked_pose, inject_fault=dim_left_side)[-1]
    assert (get_region(last, LEFT).status, get_region(last, RIGHT).status) == (status, Status.CLEAR)
    assert get_region(last, LEFT).hidden.is_motionless.any() == (status == Status.CLEAR)


def test_a_noisy_camera_is_never_clear():
    rng = np.random.default_rng(1)
    detections = process_drive(
        2, inject_fault=lambda image, _: image * (1 + 0.3 * rng.standard_normal(image.shape))
    )
    assert get_statuses(detections) == {Status.BLIND}


def get_reverse_view_pose(time_s):
    """Facing the dead end, where the map has no occluded region ahead."""
    return -2.0 - time_s, -1.0, np.pi


def test_a_map_is_inactive_only_while_the_images_confirm_the_pose(tee_model):
    model, frozen_image = (
        load_model(tee_model),
        render_image(get_reverse_view_pose(0), None, np.random.default_rng(0)),
    )

    def get_last_evidence(**options):
        return process_drive(1.6, model, get_pose=get_reverse_view_pose, **options)[-1].evidence

    assert get_last_evidence().status == Status.INACTIVE
    assert get_last_evidence(inject_fault=lambda *_: frozen_image).reason == Reason.FROZEN
    stuck = get_last_evidence(get_odometry=lambda time_s: get_reverse_view_pose(min(time_s, 0.7)))
    assert (stuck.status, stuck.reason) == (Status.BLIND, Reason.MISREGISTERED)


@pytest.mark.parametrize(
    "options",
    [
        {"get_pose": get_swerving_pose},
        {"map_error": (0.3, 0.3, 0.08)},
        {"map_error": (0, 0.9, 0.25)},
        {"map_error": (1, 0, 0)},
    ],
)
def test_a_near_walker_is_never_clear_to_a_robot_that_weaves_or_is_mislocalized(tee_model, options):
    detections = process_drive(2.6, load_model(tee_model), get_left_walker, **options)
    assert not get_statuses(detections[21:]) & {Status.CLEAR, Status.INACTIVE}


@pytest.mark.parametrize("offset_s", [0.5, -0.3])
def test_a_time_offset_between_images_and_odometry_is_named(offset_s):
    last = process_drive(
        4, get_pose=get_weaving_pose, get_odometry=lambda time_s: get_weaving_pose(time_s - offset_s)
    )[-1]
    assert (last.status, last.evidence.reason) == (Status.BLIND, Reason.TIME_OFFSET)
    *_, seconds, _, direction = last.evidence.detail.split()
    assert float(seconds) * (1 if direction == "early" else -1) == pytest.approx(offset_s, abs=0.05)


def test_a_mount_that_tf_misstates_is_named():
    stated_mount = build_pose(np.radians([0, 0, -15]), np.zeros(3)) @ MOUNT
    last = process_drive(2.5, get_pose=lambda time_s: (-5.0 + time_s, -1.0, 0.0), mount=stated_mount)[-1]
    assert (last.status, last.evidence.reason) == (Status.BLIND, Reason.WRONG_MOUNT)
    assert float(last.evidence.detail.split("points ")[1].split("°")[0]) == pytest.approx(15, abs=3)


@pytest.mark.filterwarnings("error")
def test_a_random_still_image_from_any_pose_gives_an_answer_and_no_person(model):
    rng = np.random.default_rng(2)
    detector = Detector(model)
    for index in range(15):
        pose = rng.uniform(-7, 1.5), rng.uniform(-1.7, -0.3), rng.uniform(-3, 3)
        mount = MOUNT @ build_pose(rng.normal(0, 0.5, 3), np.zeros(3))
        image = rng.uniform(0.1, 0.6) * np.exp(rng.normal(0, rng.uniform(0, 0.3), (240, 320)))
        for time_s in 3 * index + np.array([0, 0.5]):
            frame = build_frame(time_s, image + rng.normal(0, 0.001, image.shape), pose, mount=mount)
            if not model:
                scan = simulate_scan(frame.stamp, pose, pose, None, rng)
                frame.robot = replace(frame.robot, scans=(scan,), has_range_sensor=True)
            assert detector.process_frame(frame).status != Status.OBJECT
