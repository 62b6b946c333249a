"""Lifecycle, parameters at run time and respawning, with real nodes."""

import json
import re
import shutil
from pathlib import Path

from lifecycle_msgs.srv import ChangeState
from nlos_msgs import msg
from std_srvs.srv import Trigger

from feeding import CameraFeed


def change_state(ros, **transition):
    request = ChangeState.Request()
    request.transition = type(request.transition)(**transition)
    return ros.call_service(ChangeState, "/pipeline/change_state", request).success


def test_someone_who_stands_through_a_deactivation_and_a_crash_is_still_detected(
    ros, hallway, model, tmp_path
):
    options = {"model": model, "memory": tmp_path}
    pipeline = ros.start_node("pipeline", autostart=False, **options)
    limits = ros.subscribe(msg.SpeedLimit, "nlos/speed_limit")
    assert not change_state(ros, id=3)  # activate, before configure
    assert change_state(ros, label="configure") and not limits and change_state(ros, label="activate")
    feed, tower = CameraFeed(ros, hallway), hallway.place_object("tower", (0.3, 0.3))
    assert (feed.send_frames(36).status, feed.send_frames(8, tower).status) == ("clear", "object")

    assert change_state(ros, label="deactivate") and change_state(ros, label="cleanup")
    ros.wait_until(lambda: feed.statuses[-1].reason.startswith("off") and limits[-1].limit == 0.3)
    assert change_state(ros, label="configure") and change_state(ros, label="activate")
    feed.connect()
    assert feed.send_frames(40, tower).status == "object"
    assert ros.set_parameter("pipeline", "speed.min_speed", 0.2).successful

    pipeline.kill()
    ros.start_node("pipeline", **options)
    feed.connect()
    assert feed.send_frames(40, tower).status == "object"
    assert "clear" not in {status.status for status in feed.statuses}
    ros.wait_until(lambda: limits[-1].limit == 0.2)
    status = feed.send_frames(21)
    assert (status.status, status.basis) == ("clear", "motion")


def test_with_no_model_a_respawn_after_an_object_is_blind_until_a_retake(ros, hallway, tmp_path):
    (tmp_path / "occupied").touch()
    ros.start_node("pipeline", memory=tmp_path)
    feed = CameraFeed(ros, hallway)
    assert feed.send_frames(90).reason.startswith("restarted")
    assert "clear" not in {status.status for status in feed.statuses} and (tmp_path / "occupied").exists()
    ros.wait_until(lambda: feed.send_frames(1) and ros.call_service(Trigger, "nlos/retake_reference").success)
    assert feed.send_frames(90).status == "clear" and not (tmp_path / "occupied").exists()


def test_thresholds_and_the_model_change_at_run_time(ros, hallway, model, tmp_path):
    damaged_model = shutil.copytree(model, tmp_path / "damaged")
    (damaged_model / "locator.onnx").unlink()
    pipeline = ros.start_node("pipeline", model=damaged_model, **{"thresholds.detect": 6})
    statuses = ros.subscribe(msg.Status, "nlos/status")
    assert ros.wait_until(lambda: statuses)[0].reason.startswith("no model")
    assert len(pipeline.output.splitlines()) == 1 and not ros.set_parameter("pipeline", "model", 3).successful

    assert ros.set_parameter("pipeline", "model", str(model)).successful
    feed = CameraFeed(ros, hallway)
    assert (feed.send_frames(36).status, ros.get_parameter("pipeline", "thresholds.detect")) == ("clear", 6)
    for name, value in ("thresholds.detect", -1), ("thresholds.detect", "high"), ("speed.min_speed", 5.0):
        assert name.partition(".")[2] in ros.set_parameter("pipeline", name, value).reason
    assert ros.set_parameter("pipeline", "thresholds.min_exposure", 1).successful
    assert feed.send_frames(1).reason.startswith("dark")

    assert ros.set_parameter("pipeline", "model", "absent").successful
    ros.wait_until(lambda: "absent" in statuses[-1].reason)
    assert ros.set_parameter("pipeline", "model", "").successful
    ros.wait_until(lambda: statuses[-1].reason.startswith("stale"))
    # Another mode has other defaults, but the user's values stay.
    assert ros.get_parameter("pipeline", "thresholds.stop_timeout_s") < 1e6
    assert ros.get_parameter("pipeline", "thresholds.min_exposure") == 1
    assert pipeline.stop() == 0 and "Traceback" not in pipeline.output


def test_the_viewer_layouts_name_topics_and_fields_that_exist(ros, model):
    ros.start_node("pipeline", model=model)
    config = Path(__file__).parents[3] / "config"
    text = json.dumps(json.loads((config / "foxglove.json").read_text())) + (config / "nlos.rviz").read_text()
    for topic, field in set(re.findall(r"(nlos/\w+)\.?(\w*)", text)) - {("nlos/mirror", "")}:
        type_name = ros.wait_until(
            lambda topic=topic: dict(ros.node.get_topic_names_and_types()).get(f"/{topic}")
        )[0]
        assert not field or hasattr(getattr(msg, type_name.rpartition("/")[2]), field)
