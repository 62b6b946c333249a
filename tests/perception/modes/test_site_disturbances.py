"""Site mode with the disturbances of an occupied building, at 320×240 and 15 frames per second."""

import csv

import numpy as np
import pytest

from filming import DetectorHarness, SimulatedCamera, get_position_error, get_statuses
from nlos_perception.corner.detector import Detector
from nlos_perception.inputs.recording import Recording
from nlos_perception.tracking.locator import PositionMeasurement
from nlos_perception.tracking.site_tracker import SiteTracker
from nlos_perception.trained.model import Model
from nlos_training.cli.simulate import DISTURBANCES
from nlos_training.render.disturbances import Disturbance, Disturbances, apply_disturbances

RATE = 15


@pytest.fixture(scope="module")
def office(site_file):
    return SimulatedCamera(site_file.with_name("office.yaml"), (0, 0.3), size=(320, 240))


class DisturbedHarness(DetectorHarness):
    """The first event of each disturbance comes two to four seconds in."""

    def __init__(self, camera, model, *names):
        camera.reset_noise()
        super().__init__(camera, Detector(Model.load(model)))
        factory = Disturbances(
            camera.site,
            camera.fixed_camera,
            camera.strengths,
            np.random.default_rng(1),
            event_interval_s=1,
        )
        self.disturbances, self.time_s, self.event_end_s = factory.build_all(names), 0.0, np.inf

    def process_interval(self, duration_s, *objects):
        """The disturbances are constant after `event_end_s`."""
        fixed_camera, detections = self.camera.fixed_camera, []
        image = fixed_camera.render_image(fixed_camera.render_light(objects), self.camera.strengths)
        for _ in range(round(duration_s * RATE)):
            self.time_s, self.stamp = self.time_s + 1 / RATE, self.stamp + 10**9 // 30
            detections.append(
                self.process_image(
                    apply_disturbances(
                        fixed_camera, image, self.disturbances, min(self.time_s, self.event_end_s)
                    )
                )
            )
        return detections

    def process_walk(self, person, start, end):
        positions = (
            self.camera.place_object("person", (1.0, y), reflectance=person.reflectance)
            for y in np.linspace(start, end, 2 * RATE)
        )
        return [self.process_interval(1 / RATE, placement)[0] for placement in positions]


@pytest.fixture
def person(office):
    return office.place_object("person", (1.0, -1.3), reflectance=np.full(3, 0.2))


@pytest.mark.parametrize("name", sorted(set(DISTURBANCES) - {"furniture"}))
def test_a_disturbance_causes_neither_a_false_alarm_nor_a_miss(office, office_model, person, name):
    harness = DisturbedHarness(office, office_model, name)
    empty = [str(detections.status) for detections in harness.process_interval(7)[2 * RATE :]]
    # This cloud resembles a distant person, so the status is blind while it passes.
    min_clear_fraction = 0.6 if name == "daylight" else 0.8
    assert empty.count("object") <= 2 and empty.count("clear") > min_clear_fraction * len(empty)
    detections = harness.process_interval(2, person)[2:]
    assert (
        get_statuses(detections) == {"object"}
        and np.median([get_position_error(detection, person) for detection in detections]) < 0.6
    )


def test_a_bin_is_absorbed_within_seconds(office, office_model, person):
    harness = DisturbedHarness(office, office_model, "furniture")
    harness.event_end_s = next(
        t for t in np.arange(2, 5, 0.1) if np.any(harness.disturbances[0].get_light_change(t))
    )
    detections = harness.process_interval(harness.event_end_s + 4.5)
    assert "object" not in get_statuses(detections) and "in view" in {
        detection.evidence.reason.keyword for detection in detections
    }
    assert (detections[-1].status, detections[-1].evidence.basis) == ("clear", "motion")
    detections = harness.process_interval(1, person)[2:]
    assert get_statuses(detections) == {"object"}

    # The bin's cells must not bias the position.
    without_bin = DisturbedHarness(office, office_model)
    without_bin.process_interval(2)
    expected = without_bin.process_interval(1, person)[-1].track.state[:2]
    assert np.linalg.norm(detections[-1].track.state[:2] - expected) < 0.1


@pytest.mark.parametrize("lamp", [0, 1])
@pytest.mark.parametrize("duration_s", [0, 3])
def test_dimming_a_lamp_does_not_absorb_a_person(office, office_model, person, lamp, duration_s):
    harness, lamps = DisturbedHarness(office, office_model), office.fixed_camera.renderer.lamp_radiance
    fraction = lamps[:, lamp] / lamps.sum(1)
    harness.disturbances = [
        Disturbance(lambda t: -0.4 * fraction * np.interp(t, (5, 5.001 + duration_s), (0, 1)))
    ]
    harness.process_interval(2)
    harness.process_walk(person, -3.5, -1.3)
    assert get_statuses(harness.process_interval(8, person)) == {"object"}
    harness.process_walk(person, -1.3, -4.5)
    assert harness.process_interval(5)[-1].status == "clear"


@pytest.mark.parametrize("occupied", [False, True])
def test_a_saved_reference_absorbs_new_light_but_not_a_person(
    office, office_model, person, tmp_path, occupied
):
    evening, morning = (
        DisturbedHarness(office, office_model),
        DisturbedHarness(office, office_model, "daylight"),
    )
    evening.process_interval(2)
    evening.detector.rectifier.save_references(tmp_path / "empty", False)
    morning.detector.rectifier.load_references(tmp_path / "empty")
    morning.event_end_s = 0
    detections = morning.process_interval(4, *[person] * occupied)
    assert (
        get_statuses(detections[RATE:]) == {"object" if occupied else "clear"}
        and detections[-1].evidence.basis == "motion"
    )
    assert occupied or "object" not in get_statuses(detections)


def test_two_people_get_one_persistent_track_each(office, office_model):
    harness = DisturbedHarness(office, office_model)
    harness.process_interval(2)
    pair = [
        office.place_object("person", xy, reflectance=np.full(3, 0.15)) for xy in ((0.5, -1.5), (1.6, -0.9))
    ]
    detections = harness.process_interval(1, *pair)[5:]
    assert len({frozenset(track.id for track in detection.tracks) for detection in detections}) == 1
    positions = np.array([track.state[:2] for track in detections[-1].tracks])
    # A model with little training may count three.
    assert len(positions) > 1 and all(
        np.linalg.norm(positions - placement.xy, axis=1).min() < 0.6 for placement in pair
    )
    counts = []
    for xy in ((0.5, -1.5), (1.6, -0.9), (1.0, -1.3), (0.5, -0.8), (1.5, -1.8)):
        harness.process_interval(0.5)
        counts.append(
            len(
                harness.process_interval(1, office.place_object("person", xy, reflectance=np.full(3, 0.15)))[
                    -1
                ].tracks
            )
        )
    # It may also count two for one.
    assert np.median(counts) == 1


def test_track_ids_follow_their_people_and_the_nearest_is_first(office_model):
    tracker = SiteTracker(Model.load(office_model))

    def get_ids(interval_s, *positions):
        covariances = np.tile(0.01 * np.eye(2), (len(positions), 1, 1))
        measurement = PositionMeasurement(interval_s, np.array(positions), covariances, np.zeros(3))
        return [track.id for track in tracker.filter_measurement(measurement)]

    assert get_ids(None, (0.5, -2)) == [1] and get_ids(0.03, (1.5, -1), (0.5, -2)) == [2, 1]
    assert get_ids(0.03, (0.5, -2), (1.5, -1)) == [2, 1] and get_ids(0.03, (1.5, -1)) == [2]
    assert get_ids(None, (1.5, -1)) == [3]


def test_simulate_writes_disturbances_and_groups(run, site_file, tmp_path):
    options = ["--disturb", "webcam", "--disturb", "screen", "--together", 2, "--strangers", "--seconds", 0.1]
    run("simulate", site_file, "--out", tmp_path / "bag", *options)
    rows = list(csv.DictReader((tmp_path / "bag/truth.csv").read_text().splitlines()))
    assert {(row["class"], row["count"]) for row in rows} == {("", "0"), ("unknown", "2")}
    assert next(iter(Recording(tmp_path / "bag"))).image.pixels.dtype == np.uint8
