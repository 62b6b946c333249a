"""A fixed camera with no model, through `Detector`."""

import cv2
import numpy as np
import pytest

from fixed_camera import FPS, HEIGHT, WIDTH, SimulatedRoom, X, Y, build_blob, draw_box, get_statuses
from nlos_perception.errors import NlosError


@pytest.fixture
def room():
    return SimulatedRoom().warm_up()


def get_result(detection):
    return str(detection.status), detection.evidence.reason.keyword


def test_reports_where_the_light_changes_and_the_basis_of_clear(room):
    detections = room.process_walk(0, 1)[-FPS // 2 :]
    assert set(map(get_result, detections)) == {("object", "hidden")} and not detections[-1].track
    assert detections[-1].evidence.signal.where == pytest.approx((0.25, 0.55 * WIDTH / HEIGHT), abs=0.1)
    last = (room.process_walk(1, 0) + room.process_still(1))[-1]
    assert (last.status, last.evidence.basis) == ("clear", "motion")


def test_holds_a_stopped_person_through_a_switched_lamp_until_they_leave(room):
    room.process_walk(0, 1)
    detections = room.process_still(25, proximity=1) + room.process_still(3, proximity=1, gain=1 + X)
    assert get_statuses(detections) == {"object"} and get_result(detections[-1]) == ("object", "stopped")
    room.process_walk(1, 0, gain=1 + X)
    assert room.process_still(2, gain=1 + X)[-1].status == "clear"


def test_holds_a_stopped_person_through_a_fault_until_the_timeout():
    room = SimulatedRoom(thresholds={"stop_timeout_s": 4}).warm_up()
    room.process_walk(0, 1)
    assert get_statuses(room.process_still(1, gain=0.002)) == {"blind"}
    assert get_statuses(room.process_still(2, proximity=1)) == {"object"}
    assert room.process_still(5, proximity=1)[-1].status == "clear"


def test_needs_no_empty_start():
    detections = SimulatedRoom().process_walk(0.5, 1)
    assert "clear" not in get_statuses(detections) and get_statuses(detections[FPS + 7 :]) == {"object"}
    room = SimulatedRoom()
    room.process_still(3, proximity=1)
    assert "object" in get_statuses(room.process_walk(1, 0))
    assert room.process_still(2)[-1].status == "clear"
    assert room.process_walk(0, 1)[-1].status == "object"


CAMERA_EFFECTS = {
    "exposure": lambda index, rng: {"gain": 1 + 0.05 * np.sin(index / 4) + rng.normal(0, 0.01)},
    "white balance": lambda index, rng: {"gain": 1 + 0.05 * np.sin(index / 6) * np.array([1, 0, -1])},
    "settling": lambda index, rng: {"gain": 1 - 0.6 * np.exp(-index / 8) * np.array([1, 0.8, 0.3])},
    "banding": lambda index, rng: {"gain": 1 + 0.04 * np.sin(17 * Y + 2.1 * index)},
    "slow banding": lambda index, rng: {"gain": 1 + 0.02 * np.sin(17 * Y + 0.03 * index)},
    "vibration": lambda index, rng: {"shift": rng.normal(0, 0.1)},
    "clouds": lambda index, rng: {"gain": 1 + 0.1 * np.sin(index / 12) * build_blob(0.7, 0.3, 0.3)},
}


@pytest.mark.parametrize("effect", CAMERA_EFFECTS)
def test_a_nuisance_neither_alarms_nor_masks_a_person(effect):
    room = SimulatedRoom()

    def render(proximity):
        return room.render_image(proximity, **CAMERA_EFFECTS[effect](room.time_s * FPS, room.rng))

    empty = room.process_images(6, lambda _: render(0))
    assert "object" not in get_statuses(empty) and get_statuses(empty[4 * FPS :]) == {"clear"}
    assert get_statuses(room.process_images(2, lambda t: render(t / 1.9))[-4:]) == {"object"}


@pytest.mark.parametrize("fade_s", [0.01, 0.3, 0.7])
@pytest.mark.parametrize("change", [0.5, -0.6])
def test_a_lamp_that_switches_or_fades_is_not_a_person(room, fade_s, change):
    lamp = change * build_blob(0.7, 0.4, 0.4)
    detections = room.process_images(3, lambda t: room.render_image(gain=1 + min(t / fade_s, 1) * lamp))
    assert "object" not in get_statuses(detections) and detections[-1].status == "clear"


def test_a_sudden_local_shadow_is_not_a_lamp(room):
    assert get_statuses(room.process_still(0.4, proximity=1)[1:]) == {"object"}


def test_a_ghost_is_not_held():
    """A person who is in the background model from the start walks out."""
    room = SimulatedRoom()
    detections = room.process_images(
        9, lambda t: draw_box(room.render_image(), 70 + 50 * max(t - 2, 0), 20, 25, 90)
    )
    assert detections[3 * FPS].status == "object" and get_statuses(detections[7 * FPS :]) == {"clear"}


def test_a_first_cloud_is_not_held_and_the_next_is_ignored(room):
    def render(t):
        return room.render_image(gain=1 - 0.05 * (1 - np.cos(min(t, 3))) * build_blob(0.6, 0.3, 0.3))

    assert get_statuses(room.process_images(5, render)[3 * FPS :]) == {"clear"}
    assert "object" not in get_statuses(room.process_images(3, lambda t: render(3 - t)))


@pytest.mark.parametrize("fault", ["dark", "glare", "covered", "frozen", "moved"])
def test_a_fault_is_blind_until_it_ends(room, fault):
    frozen = room.render_image()
    render = {
        "dark": lambda _: room.render_image(gain=0.002),
        "glare": lambda _: room.render_image(gain=20),
        "covered": lambda _: cv2.blur(frozen, (81, 81)) + room.rng.integers(0, 2, frozen.shape, np.uint8),
        "frozen": lambda _: frozen,
        "moved": lambda t: room.render_image(shift=7.0 * (round(t * FPS) % 10 + 1)),
    }[fault]
    assert set(map(get_result, room.process_images(1, render)[6:])) == {("blind", fault)}
    assert room.process_still(3)[-1].status == "clear"


def test_a_noisy_camera_is_blind_instead_of_clear():
    room = SimulatedRoom()

    def render(_):
        noise = cv2.resize(room.rng.normal(0, 1.7, (12, 16, 1)), (WIDTH, HEIGHT))[..., None]
        return (room.render_image() + noise).astype(np.uint8)

    assert get_result(room.process_images(4, render)[-1]) == ("blind", "faint")


def test_recovers_from_a_new_image_size(room):
    detections = room.process_images(3, lambda _: room.render_image()[:90])
    assert detections[0].status == "blind" and detections[-1].status == "clear"


def test_a_sudden_entry_is_an_object_from_its_second_frame(room):
    detections = room.process_images(1, lambda t: draw_box(room.render_image(), 40 + 40 * t, 20, 40, 100))
    assert detections[0].status != "clear"
    assert set(map(get_result, detections[1:])) == {("object", "in view")}


def test_holds_a_person_who_stops_in_view_without_any_movement(room):
    detections = room.process_images(
        12, lambda t: draw_box(room.render_image(), min(40 * t, 70) - 20, 30, 20, 70)
    )
    assert set(map(get_result, detections[FPS // 2 :])) == {("object", "in view")}


@pytest.mark.parametrize(("sway_pixels", "expected_status"), [(0, "clear"), (0.4, "object")])
def test_small_movements_tell_a_person_from_luggage(room, sway_pixels, expected_status):
    def render(t):
        """A person enters with a companion or a bag, leaves it at 2 s, and walks out."""
        left = min(50 * t, 100) - 30 + sway_pixels * np.sin(1.5 * t)
        pixels = draw_box(room.render_image(), left, 70, 14, 30)
        return draw_box(pixels, 50 * t - 16, 15, 25, 95)

    detections = room.process_images(12, render)
    assert get_statuses(detections[FPS // 2 : 3 * FPS]) == {"object"}
    assert get_statuses(detections[7 * FPS :]) == {expected_status}


def test_an_insect_does_not_latch(room):
    room.process_images(0.5, lambda t: room.render_image(gain=1 + 2 * build_blob(0.3 + t, 0.3, 0.03)))
    assert get_statuses(room.process_still(2)[FPS // 2 :]) == {"clear"}


@pytest.mark.parametrize("digits_per_s", [1, FPS])
def test_masks_a_clock_and_borders_but_not_a_person(digits_per_s):
    room = SimulatedRoom()

    def render(proximity):
        pixels = cv2.resize(
            room.render_image(proximity, gain=1 + 0.05 * np.sin(3 * room.time_s)), None, fx=2, fy=2
        )
        pixels[-25:], pixels[:, :13] = 16, 16
        text = f"10:15:{int(room.time_s * digits_per_s + 4.5):03d}"
        return cv2.putText(pixels, text, (150, 16), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 255))

    empty = room.process_images(10, lambda _: render(0))[2 * FPS :]
    assert "object" not in get_statuses(empty)
    assert np.mean([detection.status == "clear" for detection in empty]) > 0.9
    assert room.process_images(2, lambda t: render(t / 1.9))[-1].status == "object"


def test_regions_select_the_watched_area():
    left = (0, 0, 0.55, 1)
    assert get_statuses(SimulatedRoom(ignore=left).warm_up().process_walk(0, 1)) == {"clear"}
    assert get_statuses(SimulatedRoom(watch=left).warm_up().process_walk(0, 1, doorway_x=0.85)) == {"clear"}
    assert SimulatedRoom(watch=left).warm_up().process_walk(0, 1)[-1].status == "object"


@pytest.mark.parametrize(
    "regions", [{"watch": (0, 0, 640, 480)}, {"ignore": (0, 0, 1)}, {"ignore": (0, 0, 1, 1)}]
)
def test_refuses_invalid_regions(regions):
    with pytest.raises(NlosError, match=r"from 0 to 1|less than 5%"):
        SimulatedRoom(**regions)
