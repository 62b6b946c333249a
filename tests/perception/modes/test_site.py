"""Site mode in a simulated hallway: detections, faults and the background model."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from filming import FRAME_PERIOD_NS, DetectorHarness, get_position_error, get_statuses
from nlos_perception.corner.detector import Detector
from nlos_perception.detection.site.detector import SiteDetector
from nlos_perception.detection.status import Reason
from nlos_perception.errors import NlosError
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.modes.site import SiteRectifier
from nlos_perception.registration.floor import FloorPatch, normalize_patch
from nlos_perception.registration.working_image import WorkingImage
from nlos_perception.trained.model import Model
from nlos_training.simulate.site import compute_figure_eight


@pytest.fixture
def harness(hallway, model):
    return DetectorHarness(hallway, Detector(Model.load(model)))


@pytest.fixture
def tower(hallway):
    return hallway.place_object("tower", (0.3, 0.3))


@pytest.mark.parametrize("name", ["tower", "cube", "pyramid"])
def test_detects_and_classifies_an_object_then_clears(harness, hallway, name):
    placement = hallway.place_object(name, (0.3, 0.3))
    detections = harness.acquire_background().process_frames(8, placement)
    assert get_statuses(detections) == {"object"} and detections[-1].classification.label == name
    assert (
        get_position_error(detections[-1], placement) < 0.04
        and np.linalg.eigvalsh(detections[-1].track.covariance).min() > 0
    )
    assert get_statuses(harness.process_frames(8)[3:]) == {"clear"}


def test_is_blind_until_it_has_a_reference_and_reports_its_origin(harness):
    detections = harness.process_frames(34)
    assert get_statuses(detections[:29]) == {"blind"} and "no reference" in detections[5].evidence.reason
    assert (detections[-1].evidence.status, detections[-1].evidence.origin) == ("clear", "start-up")
    harness.detector.rectifier.request_reference()
    detections = harness.process_frames(34)
    assert get_statuses(detections[:29]) == {"blind"} and detections[-1].evidence.origin == "request"


def test_tracks_velocity(harness, hallway):
    harness.acquire_background()
    detections = [
        harness.process_frames(1, hallway.place_object("tower", (0.2 + 0.01 * index, 0.3)))[0]
        for index in range(25)
    ]
    assert np.mean([detection.track.state[2:] for detection in detections[10:]], 0) == pytest.approx(
        [0.3, 0], abs=0.12
    )


def test_vignetting_is_rejected_while_a_vibrating_camera_reuses_its_fit(harness, hallway):
    rows, columns = np.ogrid[-240:240, -320:320]
    falloff = (1 + (rows**2 + columns**2) / hallway.camera.intrinsics.fx**2) ** -2
    poses = [hallway.get_pose(hallway.rng.normal(0, 0.2, 3)) for _ in range(100)]
    detections = [
        harness.process_image(np.uint16(hallway.capture_image(pose=pose) * falloff)) for pose in poses
    ]
    assert get_statuses(detections[34:]) == {"clear"}


def test_exposure_steps_and_vibration_are_rejected(harness, hallway, tower):
    harness.acquire_background()
    assert get_statuses(harness.process_frames(6, gain=0.8) + harness.process_frames(6, gain=1.15)) == {
        "clear"
    }
    poses = [hallway.get_pose(hallway.rng.normal(0, 0.15, 3)) for _ in range(20)]
    assert get_statuses([harness.process_frames(1, pose=pose)[0] for pose in poses]) == {"clear"}
    assert (
        get_position_error([harness.process_frames(1, tower, pose=pose)[0] for pose in poses][-1], tower)
        < 0.05
    )


@pytest.mark.parametrize("static_count", range(24, 34, 3))
def test_a_static_camera_is_registered_as_soon_as_it_moves(harness, hallway, static_count):
    harness.acquire_background().process_frames(static_count)
    assert get_statuses(harness.process_frames(2, pose=hallway.get_pose((0.2, 0.2, 0)))) == {"clear"}
    assert get_statuses(harness.process_frames(1, pose=hallway.get_pose((0, 8, 0)))) == {"blind"}


def test_follows_drift_but_never_absorbs_a_stationary_object(harness, hallway, tower):
    harness.acquire_background()
    tilt = np.linspace(-1, 1, 640, dtype=np.float32)

    def process_drifting_frames(count, start, *objects):
        for index in range(count):
            harness.stamp += 200_000_000
            yield harness.process_image(
                hallway.capture_image(*objects)
                / np.float32(65535)
                * (1 + 6e-6 * (start + index) * tilt).clip(None, 1)
            )

    assert get_statuses(process_drifting_frames(150, 0)) == {"clear"}
    detections = list(process_drifting_frames(150, 150, tower))
    assert get_statuses(detections) == {"object"} and get_position_error(detections[-1], tower) < 0.05


def inject_fault(camera, fault, *objects):
    if fault == "moved":
        return camera.capture_image(*objects, pose=camera.get_pose((4, 12, 3)))
    pixels = camera.capture_image(*objects, gain={"dark": 0.002, "glare": 25}.get(fault, 1))
    if fault == "covered":
        pixels = cv2.blur(pixels, (201, 201)) // 2 + camera.rng.integers(0, 400, pixels.shape, np.uint16)
    return pixels


@pytest.mark.parametrize("fault", ["dark", "glare", "covered", "moved"])
def test_a_fault_is_blind_and_recovers_without_a_restart(harness, hallway, tower, fault):
    harness.acquire_background()
    assert get_statuses([harness.process_image(inject_fault(hallway, fault)) for _ in range(8)]) == {"blind"}
    assert get_position_error(harness.process_frames(5, tower)[-1], tower) < 0.04
    assert get_statuses(harness.process_frames(6)[3:]) == {"clear"}


@pytest.mark.parametrize("fault", ["dark", "glare", "covered", "moved"])
def test_a_fault_at_start_up_does_not_become_the_reference(harness, hallway, fault):
    assert get_statuses([harness.process_image(inject_fault(hallway, fault)) for _ in range(36)]) == {"blind"}


@pytest.mark.parametrize(("gain", "empty", "occupied"), [(0.7, "clear", "object"), (0.02, "blind", "blind")])
def test_a_noisy_camera_is_blind_rather_than_wrong(harness, hallway, gain, empty, occupied):
    def process_noisy_frames(count, *objects):
        for _ in range(count):
            pixels = hallway.capture_image(*objects, gain=gain) + hallway.rng.normal(500, 400, (480, 640))
            yield harness.process_image(pixels.clip(0, 65535).astype(np.uint16))

    assert get_statuses(list(process_noisy_frames(45))[35:]) == {empty}
    assert get_statuses(list(process_noisy_frames(12, hallway.place_object("cube", (0.3, 0.45))))[4:]) == {
        occupied
    }


def capture_attenuated(camera, placement, fraction):
    """Return a frame in which the object has `fraction` of its effect."""
    fixed_camera = camera.fixed_camera
    return fixed_camera.capture_frame(
        fixed_camera.empty
        + np.float32(fraction) * (fixed_camera.render_light([placement]) - fixed_camera.empty),
        camera.strengths,
    )


@pytest.mark.parametrize("saved", [False, True])
def test_an_object_below_the_detection_threshold_is_not_clear(
    harness, hallway, model, tower, tmp_path, saved
):
    harness.acquire_background().detector.rectifier.save_references(tmp_path / "empty", False)
    if saved:
        harness = DetectorHarness(hallway, Detector(Model.load(model)))
        harness.detector.rectifier.load_references(tmp_path / "empty")
    detections = [
        harness.process_image(capture_attenuated(hallway, tower, fraction))
        for fraction in np.linspace(0.012, 0.04, 70)
    ]
    first_index = [detection.evidence.reason for detection in detections].index(Reason.UNSURE)
    # After the first UNSURE, few frames are clear.
    assert (
        detections[-1].status != "clear"
        and sum(detection.status == "clear" for detection in detections[first_index:]) < 15
    )


def test_a_gradually_appearing_object_is_not_absorbed(harness, hallway, tower):
    """Each step is too faint to report, and lasts long enough for the reference to follow it."""
    harness.acquire_background()
    for fraction in (0.016, 0.032, 0.048, 0.064, 0.08, 0.096, 0.112):
        for _ in range(20):
            harness.stamp += 200_000_000
            last = harness.process_image(capture_attenuated(hallway, tower, fraction))
    assert last.status == "object" and get_statuses(harness.process_frames(12)[8:]) == {"clear"}


def test_an_exposure_step_on_a_sensor_with_a_black_level_is_rejected(harness, hallway):
    detections = [
        harness.process_image(np.minimum(hallway.capture_image(gain=1 if index < 36 else 0.7), 64500) + 1024)
        for index in range(50)
    ]
    assert get_statuses(detections[32:]) == {"clear"}


@pytest.mark.parametrize(("buffer_count", "has_counter"), [(1, False), (1, True), (2, False), (5, True)])
def test_a_frozen_camera_is_blind(harness, hallway, buffer_count, has_counter):
    images, detections = [hallway.capture_image() for _ in range(buffer_count)], []
    harness.acquire_background()
    for index in range(buffer_count + 10):
        pixels = images[index % buffer_count].copy()
        pixels[:4, :60] += np.uint16(256 * index * has_counter)
        detections.append(harness.process_image(pixels))
    assert detections[1].evidence.status == "clear" and detections[-1].evidence.reason == Reason.FROZEN


@pytest.mark.parametrize("size", [25, 80, 250])
def test_an_object_in_view_is_never_clear(harness, hallway, size):
    harness.acquire_background()
    for _ in range(6):
        pixels = hallway.capture_image()
        pixels[200 : 200 + size, 220 : 220 + size] //= 2
        assert harness.process_image(pixels).evidence.status != "clear"


def test_unknown_classes_and_pairs_are_detected(harness, hallway, tower):
    unknown_object = hallway.place_object(
        "cube", (0.35, 0.3), shape="cylinder", size=np.array([0.3, 0.3, 0.6])
    )
    known = harness.acquire_background().process_frames(6, tower)[-1]
    for objects in ([unknown_object], [tower, hallway.place_object("cube", (0.55, 0.25))]):
        harness.process_frames(6)
        detections = harness.process_frames(6, *objects)
        is_wider = np.trace(detections[-1].track.covariance[:2, :2]) > np.trace(
            known.track.covariance[:2, :2]
        )
        assert get_statuses(detections) == {"object"} and (
            is_wider or detections[-1].classification.label == "unknown"
        )


def test_recovers_from_a_first_second_that_was_not_empty(harness, hallway, tmp_path):
    path = [
        hallway.place_object("tower", compute_figure_eight(hallway.site, index / 90)) for index in range(150)
    ]
    detections = [harness.process_frames(1, placement)[0] for placement in path]
    assert "clear" not in get_statuses(detections) and get_statuses(detections[31:]) == {"object"}
    assert (
        np.mean(
            [
                get_position_error(detection, placement)
                for detection, placement in zip(detections[100:], path[100:], strict=True)
            ]
        )
        < 0.08
    )
    with pytest.raises(NlosError, match="no reference of the empty scene"):
        harness.detector.rectifier.save_references(tmp_path / "empty", False)
    last = harness.process_frames(90)[-1].evidence
    assert (last.status, last.origin) == ("clear", "recovered")


@pytest.mark.parametrize("frame_count", [36, 70])
def test_recovers_when_an_object_in_the_background_leaves(harness, hallway, tower, frame_count):
    """After 70 frames, the departure resembles a brighter light closely enough to be learned as one."""
    harness.process_frames(frame_count, hallway.place_object("tower", (0.35, 0.45)))
    last = harness.process_frames(120)[-1].evidence
    assert (last.status, last.origin) == ("clear", "recovered")
    assert get_position_error(harness.process_frames(5, tower)[-1], tower) < 0.04


def test_an_object_from_the_start_up_background_is_detected_on_its_return(harness, hallway, tower):
    harness.process_frames(36, tower)
    # The departure may be absorbed at once or after a second. In both cases the return is detected.
    harness.process_frames(25)
    assert get_statuses(harness.process_frames(10, tower)) <= {"object", "blind"}
    assert harness.process_frames(60)[-1].status == "clear" and get_statuses(
        harness.process_frames(40, tower)
    ) == {"object"}


@pytest.mark.parametrize("seed", range(4))
def test_an_object_that_moves_and_rests_never_becomes_the_reference(harness, hallway, seed):
    rng, fixed_camera = np.random.default_rng(seed), hallway.fixed_camera
    harness.acquire_background()
    for xy in (compute_figure_eight(hallway.site, phase) for phase in rng.random(3)):
        light = fixed_camera.render_light([hallway.place_object("cube", xy)])
        for _ in range(12):
            harness.stamp += 150_000_000
            assert (
                harness.process_image(fixed_camera.capture_frame(light, hallway.strengths)).status == "object"
            )
    last = harness.process_frames(4)[-1].evidence
    assert (last.status, last.origin, last.basis) == ("clear", "start-up", "motion")


def test_intermittent_faults_are_never_clear(harness, hallway):
    harness.acquire_background()
    for gain in (0.002, 1, 0.002, 1, 0.002, 1, 1, 25, 1, 25, 1, 25, 1, 25, 1, 25, 1, 25):
        assert (harness.process_frames(1, gain=gain)[0].status == "clear") == (gain == 1)


def test_a_request_is_refused_in_the_dark_and_expires_if_interrupted(harness, hallway, tower):
    harness.acquire_background().process_frames(1, gain=0.002)
    with pytest.raises(NlosError, match="dark"):
        harness.detector.rectifier.request_reference()
    harness.process_frames(2)
    harness.detector.rectifier.request_reference()
    harness.process_frames(2, gain=0.002)
    harness.stamp += 3600 * 10**9
    assert get_statuses(harness.process_frames(36, tower)[1:]) == {"object"}


@pytest.mark.parametrize("background", ["minimum", "mean"])
def test_running_backgrounds_detect_motion_and_are_never_clear(hallway, model, background):
    harness = DetectorHarness(hallway, Detector(Model.load(model), Setup(background)))
    detections = [
        harness.process_frames(
            1, hallway.place_object("tower", compute_figure_eight(hallway.site, index / 45))
        )[0]
        for index in range(60)
    ]
    assert "object" in get_statuses(detections) and "clear" not in get_statuses(
        detections + harness.process_frames(20)
    )


@pytest.mark.parametrize("background", ["reference", "mean"])
def test_the_paper_recipe_receives_the_floor_patch_as_features(hallway, model, tower, background):
    loaded = Model.load(model)
    models = [replace(loaded, manifest=loaded.manifest.model_copy(update={"recipe": "paper"}))]
    rectifier, detector = SiteRectifier(models, Setup(background)), SiteDetector(models, Setup(background))
    decoder = Decoder()
    for index in range(40):
        image = decoder.from_array(hallway.capture_image(*[tower] * (index >= 36)))
        evidence = detector.detect(rectifier.observe_cells(Frame(index * FRAME_PERIOD_NS, image)))
        rectifier.apply_evidence(evidence)
    assert evidence[0].status == "object"

    patch = FloorPatch(loaded.site.corner, loaded.manifest.intrinsics)
    occupied_grey, empty_grey = (
        WorkingImage(frame_image, loaded.manifest.intrinsics).grey
        for frame_image in (image, decoder.from_array(hallway.capture_image()))
    )
    expected = normalize_patch(patch.sample_patch(occupied_grey - empty_grey, loaded.camera.pose))
    assert np.corrcoef(evidence[0].signal.features, expected)[0, 1] > 0.5


def test_a_saved_reference_detects_an_object_in_the_first_frame(harness, hallway, model, tower, tmp_path):
    harness.acquire_background().detector.rectifier.save_references(tmp_path / "empty", False)
    restarted = DetectorHarness(hallway, Detector(Model.load(model)))
    restarted.detector.rectifier.load_references(tmp_path / "empty")
    offset_pose = hallway.get_pose((0.5, -1, 0.3), (0.015, 0.01, 0))
    detections = restarted.process_frames(6, tower, pose=offset_pose)
    assert (
        get_statuses(detections) == {"object"}
        and detections[0].evidence.origin == "saved"
        and get_position_error(detections[-1], tower) < 0.06
    )
    assert get_statuses(restarted.process_frames(10, pose=offset_pose)[4:]) == {"clear"}


def test_backward_and_repeated_stamps_do_not_change_the_result(harness, hallway, tower):
    harness.acquire_background().process_frames(4, tower)
    harness.stamp -= 10**12
    assert get_statuses(harness.process_frames(4)) == {"clear"}
    for _ in range(4):
        harness.stamp -= 10**9 // 30
        assert get_position_error(harness.process_frames(1, tower)[0], tower) < 0.05


def test_nan_pixels_and_binning_do_not_change_the_result(harness, hallway, tower):
    harness.acquire_background()
    for _ in range(4):
        pixels = hallway.capture_image(tower) / np.float32(65535)
        pixels[300:304, 300:304] = np.nan
        with_nan = harness.process_image(pixels)
    binned = [
        harness.process_image(
            cv2.resize(hallway.capture_image(tower), (320, 240), interpolation=cv2.INTER_AREA)
        )
        for _ in range(4)
    ]
    assert get_position_error(with_nan, tower) < 0.04 and get_position_error(binned[-1], tower) < 0.04
    evidence = harness.process_image(hallway.capture_image()[:360]).evidence
    assert evidence.reason == Reason.BAD_FRAME and "640×360" in evidence.detail


@pytest.mark.parametrize("origin", ["start-up", "saved", "request"])
def test_a_restart_with_a_person_withholds_clear_until_the_background_is_known(
    harness, hallway, model, tmp_path, origin
):
    restarted = DetectorHarness(hallway, Detector(Model.load(model), Setup(was_occupied=True)))
    if origin == "saved":
        harness.acquire_background().detector.rectifier.save_references(tmp_path / "empty", False)
        restarted.detector.rectifier.load_references(tmp_path / "empty", False)
    if origin == "request":
        restarted.process_frames(2)
        restarted.detector.rectifier.request_reference()
    evidence = restarted.process_frames(36)[-1].evidence
    assert evidence.origin == origin
    assert evidence.reason == (Reason.RESTARTED if origin == "start-up" else Reason.NONE)


@pytest.mark.parametrize(("delay_count", "drop_period"), [(4, None), (1, 2)])
def test_late_and_lost_feedback_gives_the_same_statuses(harness, hallway, tower, delay_count, drop_period):
    """As between separate nodes. The start-up background contains an object, so it must be replaced."""
    rectifier, detector = harness.detector.rectifier, harness.detector.evidence_detector
    decoder, feedback = Decoder(), []

    def process_frames(count, *objects):
        for _ in range(count):
            image = decoder.from_array(hallway.capture_image(*objects))
            observations = rectifier.observe_cells(Frame(len(feedback) * FRAME_PERIOD_NS, image), None)
            feedback.append(detector.detect(observations))
            if len(feedback) > delay_count and not (drop_period and len(feedback) % drop_period):
                rectifier.apply_evidence(feedback[-1 - delay_count])
        return [evidence for (evidence,) in feedback[-count:]]

    assert (
        process_frames(36 + delay_count, hallway.place_object("tower", (0.35, 0.45)))[-1].origin == "start-up"
    )
    last = process_frames(120)[-1]
    assert (last.status, last.origin) == ("clear", "recovered")
    assert get_statuses(process_frames(5, tower)) == {"object"}


def test_a_reference_saved_by_an_earlier_release_is_used(harness, tower):
    """Release 0.2.0 saved it from simulated frames. Release 0.1.0 wrote the same keys."""
    harness.detector.rectifier.load_references(Path(__file__).with_name("hallway_reference_0.2.0.npz"))
    evidence = harness.process_frames(3)[-1].evidence
    assert (evidence.status, evidence.origin, evidence.basis) == ("clear", "saved", "presence")
    assert get_position_error(harness.process_frames(5, tower)[-1], tower) < 0.04
