"""A full-size corridor with lamps and a flashlight, and a robot that drives through it."""

import itertools

import numpy as np
import pytest

from filming import (
    FRAME_PERIOD_NS,
    START_STAMP,
    DetectorHarness,
    SimulatedCamera,
    get_position_error,
    get_statuses,
)
from nlos_perception.corner.detector import Detector
from nlos_perception.corner.stages import EvidenceDetector, Rectifier
from nlos_perception.detection.evidence import Evidence, Signal
from nlos_perception.detection.status import Reason
from nlos_perception.errors import NlosError
from nlos_perception.geometry.poses import build_pose
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.site_grid import build_site_grid, find_unsafe_points
from nlos_perception.tracking.tracker import Track
from nlos_perception.trained.model import Model

LAMPS_ONLY, FLASHLIGHT_ONLY = np.array([0, 1.6]), np.array([2, 0])


@pytest.fixture(scope="module")
def office(site_file):
    return SimulatedCamera(site_file.with_name("office.yaml"), (0.15, 0.2))


@pytest.fixture
def harness(office, office_model):
    office.reset_noise()
    return DetectorHarness(office, Detector(Model.load(office_model)))


@pytest.fixture
def person(office):
    return office.place_object("person", (1.0, -1.2), reflectance=np.full(3, 0.15))


@pytest.mark.parametrize(
    ("gain", "fraction_range"), [(LAMPS_ONLY, (0, 0)), (1, (0.15, 0.6)), (FLASHLIGHT_ONLY, (1, 1))]
)
def test_selects_the_lighting_and_detects_a_person(harness, office_model, person, gain, fraction_range):
    detections = harness.acquire_background(gain=gain).process_frames(8, person, gain=gain)[-1]
    assert (
        fraction_range[0]
        <= Model.load(office_model)
        .subspace.flashlight_fractions[detections.evidence.signal.lighting]
        .round(2)
        <= fraction_range[1] + 0.01
    )
    assert get_position_error(detections, person) < 0.4


def test_a_step_of_one_light_is_rejected_and_its_failure_is_absorbed(harness, person):
    assert get_statuses(harness.acquire_background().process_frames(10, gain=np.array([0.93, 1.08]))) == {
        "clear"
    }
    assert get_statuses(harness.process_frames(1, gain=np.array([1, 0]))) == {"blind"}
    assert "object" not in get_statuses(harness.process_frames(6, gain=np.array([1, 0])))
    assert get_statuses(harness.process_frames(6, person, gain=np.array([1, 0]))[3:]) == {"object"}
    harness.process_frames(4, gain=np.array([1, 0]))
    assert get_statuses(harness.process_frames(6)[2:]) == {"clear"}


@pytest.mark.parametrize("lamps", [1, 0])
def test_a_strobed_flashlight_is_recognised(harness, person, lamps):
    def process_strobe(count, *objects):
        return [
            harness.process_frames(1, *objects, gain=np.array([2 * (index % 2), lamps]))[0]
            for index in range(count)
        ]

    assert get_statuses(process_strobe(44)[36:]) == {"clear"}
    detections = process_strobe(12, person)[4:]
    assert (
        get_statuses(detections) == {"object"}
        and len({detection.evidence.signal.lighting for detection in detections}) == 1 + lamps
    )


def test_an_object_in_only_one_strobe_phase_is_never_clear(harness, person):
    detections = [
        harness.process_frames(
            1, *[person] * (index > 44 and index % 2), gain=np.array([2 - 2 * (index % 2), 1])
        )[0]
        for index in range(54)
    ]
    assert get_statuses(detections[36:45]) == {"clear"} and get_statuses(detections[45:]) == {"object"}


def test_detects_while_driving_and_is_blind_without_a_pose(harness, office, person):
    def process_drive(advances, *objects, has_pose=True):
        for advance in advances:
            pose = office.get_pose(office.rng.normal(0, 0.1, 3), (advance, -advance / 4, 0))
            prior_pose = pose @ build_pose(
                np.radians(office.rng.normal(0, 0.2, 3)), office.rng.normal(0, 0.01, 3)
            )
            yield harness.process_image(
                office.capture_image(*objects, gain=LAMPS_ONLY, pose=pose), prior_pose if has_pose else None
            )

    assert get_statuses(list(process_drive(np.linspace(0, 0.5, 60)))[35:]) == {"clear"}
    detections = list(process_drive(np.linspace(0.5, 0.7, 15), person))
    assert get_statuses(detections) == {"object"} and get_position_error(detections[-1], person) < 0.45
    assert get_statuses(process_drive([0.7] * 4, has_pose=False)) == {"blind"}


def test_vignetting_is_rejected_while_a_driving_camera_reuses_its_fit(harness, office, person):
    rows, columns = np.ogrid[-240:240, -320:320]
    falloff = 1 / (1 + (rows**2 + columns**2) / office.camera.intrinsics.fx**2)

    def process_drive(advances, *objects):
        for advance in advances:
            pose = office.get_pose(office.rng.normal(0, 0.1, 3), (advance, 0, 0))
            pixels = office.capture_image(*objects, gain=LAMPS_ONLY, pose=pose)
            yield harness.process_image(np.uint16(pixels * falloff), pose)

    assert get_statuses(list(process_drive(np.linspace(0, 0.6, 75)))[40:]) == {"clear"}
    assert get_statuses(list(process_drive(np.linspace(0.6, 0.65, 6), person))[1:]) == {"object"}


def test_driving_away_and_back_does_not_corrupt_the_background(harness, office):
    def process_drive(advance):
        pose = office.get_pose(shift=(advance, 0, 0))
        return harness.process_image(office.capture_image(gain=LAMPS_ONLY, pose=pose), pose)

    harness.acquire_background(gain=LAMPS_ONLY)
    assert get_statuses(
        map(process_drive, [*np.linspace(0, 1, 20), *[1] * 60, *np.linspace(1, 0, 20), *[0] * 6])
    ) == {"clear"}


def create_stages(office, model, corner_pose, **frame_fields):
    """Return the rectifier for these corners, and a function that processes one empty frame."""
    models, setup = [Model.load(model)] * (len(corner_pose) // 3), Setup(corner_pose=corner_pose)
    rectifier, detector, decoder = Rectifier(models, setup), EvidenceDetector(models, setup), Decoder()
    stamps = itertools.count(START_STAMP, FRAME_PERIOD_NS)

    def process_frame():
        image = decoder.from_array(office.capture_image(gain=LAMPS_ONLY))
        frame = Frame(next(stamps), image, office.camera.pose, **frame_fields)
        evidence = detector.detect(rectifier.observe_cells(frame, None))
        rectifier.apply_evidence(evidence)
        return evidence

    return rectifier, process_frame


def test_every_corner_ahead_has_evidence_in_order_of_urgency(office, office_model, tmp_path):
    rectifier, process_frame = create_stages(office, office_model, [0, 0, 0, 0.001, 0, 0])
    assert [
        (evidence.corner_index, evidence.status) for evidence in [process_frame() for _ in range(34)][-1]
    ] == [
        (0, "clear"),
        (1, "clear"),
    ]
    rectifier.save_references(tmp_path / "empty.npz", False)
    (tmp_path / "empty_1.npz").unlink()
    rectifier.load_references(tmp_path / "empty.npz")
    assert [(evidence.corner_index, evidence.status) for evidence in process_frame()] == [
        (1, "blind"),
        (0, "clear"),
    ]


@pytest.mark.parametrize(
    ("frame_fields", "reason"),
    [
        ({"pose_frame": "map", "pose_covariance": 0.01 * np.eye(6)}, Reason.NO_CORNER),
        ({"pose_frame": "odom"}, Reason.WRONG_POSE_FRAME),
        ({"pose_covariance": 25 * np.eye(6)}, Reason.UNCERTAIN_POSE),
        ({"pose_stamp": START_STAMP - 10**9}, Reason.STALE_POSE),
        ({"pose_stamp": START_STAMP + 10**12}, Reason.STALE_POSE),
    ],
)
def test_only_a_fresh_and_certain_pose_in_the_map_shows_that_no_corner_is_ahead(
    office, office_model, frame_fields, reason
):
    evidence = create_stages(office, office_model, [50, 0, 0], **frame_fields)[1]()[0]
    assert (evidence.status, evidence.reason) == (
        "inactive" if reason == Reason.NO_CORNER else "blind",
        reason,
    )


@pytest.mark.parametrize("pose", [(4, 1, 90), (4, float("nan"), 0)])
def test_a_corner_pose_in_degrees_or_not_a_number_is_refused(office, office_model, pose):
    with pytest.raises(NlosError, match="radians, not degrees"):
        create_stages(office, office_model, pose)


def test_a_request_is_refused_when_no_corner_is_ahead(office, office_model):
    rectifier, process_frame = create_stages(office, office_model, [50, 0, 0])
    process_frame()
    with pytest.raises(NlosError, match="no reference can be taken now"):
        rectifier.request_reference()


def test_cells_that_are_not_known_to_be_free_are_obstacles(office_model):
    model = Model.load(office_model)

    def find_obstacles(status, sensitivity, *tracks):
        evidence = Evidence(0, status, signal=Signal(sensitivity=sensitivity))
        return find_unsafe_points(model, build_site_grid(model, evidence, tracks))

    blind_points, faint_points = find_obstacles("blind", 1), find_obstacles("clear", 0.1)
    assert len(find_obstacles("clear", 100)) == 0 < len(faint_points) < len(blind_points)
    assert np.abs(faint_points[:, 1]).mean() > np.abs(blind_points[:, 1]).mean()
    track = Track(np.array([1.0, -4.0, 0, 0]), 0.01 * np.eye(4))
    points = find_obstacles("object", 1, track)
    assert len(points) > len(blind_points) and np.linalg.norm(points - track.state[:2], axis=1).min() < 0.2


def test_only_a_fresh_pose_gives_the_camera_pose_in_the_corner_frame(office, office_model):
    detector = Detector(Model.load(office_model), Setup(corner_pose=(4, 1, np.pi / 2)))
    pose = build_pose(np.array([0, 0, np.pi / 2]), np.array([4, 1, 0])) @ office.camera.pose
    image = Decoder().from_array(office.capture_image())
    fresh, stale = (
        detector(Frame(START_STAMP + age, image, pose, START_STAMP)).evidence for age in (0, 10**9)
    )
    assert fresh.camera_pose == pytest.approx([*office.camera.position[:2], 0], abs=0.1)
    assert stale.camera_pose is None
