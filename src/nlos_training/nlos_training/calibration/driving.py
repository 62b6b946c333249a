"""Checks a driving robot's camera against its odometry: the time offset and the mount error."""

import numpy as np
from tqdm import tqdm

from nlos_perception.corner.detector import Detector
from nlos_perception.errors import NlosError
from nlos_perception.inputs.recording import Recording
from nlos_perception.modes.driving import DrivingRectifier
from nlos_perception.registration.driving.calibration import MAX_MOUNT_ERROR_RAD, MAX_TIME_OFFSET_S
from nlos_training.calibration.findings import Finding, grade_value

# The detector is blind above the limits. Errors above this fraction of them are graded `improve`.
WARNING_FRACTION = 0.5


def check_driving(recording: Recording, max_duration_s: float = 60.0) -> list[Finding]:
    """Run the driving mode's rectifier over the first `max_duration_s` of `recording`."""
    if not (recording.has_tf and recording.has_range_sensor):
        raise NlosError(
            f"{recording.name} lacks TF, or a scan or depth topic, which the driving check needs; "
            "for a parked camera, give --site"
        )
    detector = Detector(has_range_sensor=True)
    rectifier, start_stamp = DrivingRectifier(detector.setup), None
    for frame in tqdm(recording, "checking", recording.frame_count, unit="frame", delay=2, mininterval=1):
        start_stamp = frame.stamp if start_stamp is None else start_stamp
        if frame.stamp - start_stamp > max_duration_s * 1e9:
            break
        rectifier.observe_cells(frame, detector.safety.update_geometry(frame.robot, frame.stamp))
    time_offset_s, mount_error_rad = rectifier.calibration

    if time_offset_s is None:
        stamps = Finding("stamps", "improve", "time offset not measured", "Record a drive that has turns.")
    else:
        stamps = Finding(
            "stamps",
            grade_value(abs(time_offset_s), WARNING_FRACTION * MAX_TIME_OFFSET_S, MAX_TIME_OFFSET_S),
            f"time offset {time_offset_s:+.2f} s: add it to the image stamps to get odometry time",
            "Stamp each image with its exposure time, on the odometry's clock.",
        )
    if mount_error_rad is None:
        remedy = "Record at least 2 s of straight driving, with texture in view."
        return [stamps, Finding("mount", "improve", "mount error not measured", remedy)]
    yaw_deg, pitch_deg = np.degrees(mount_error_rad)
    mount = Finding(
        "mount",
        grade_value(np.hypot(*mount_error_rad), WARNING_FRACTION * MAX_MOUNT_ERROR_RAD, MAX_MOUNT_ERROR_RAD),
        f"the camera points {yaw_deg:+.1f}° left and {pitch_deg:+.1f}° up from its TF frame",
        "Correct the transform from the base frame to the camera's optical frame.",
    )
    return [stamps, mount]
