"""The whole pipeline in one object, for use without ROS. The nodes run the same stages."""

from collections.abc import Sequence
from dataclasses import replace

from nlos_perception.arrays import Array
from nlos_perception.corner.detection import Detection
from nlos_perception.corner.stages import EvidenceDetector, Models, Rectifier
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Status
from nlos_perception.geometry.planar import compose_poses
from nlos_perception.inputs.images import Decoder
from nlos_perception.inputs.recording import Frame
from nlos_perception.modes.setup import Setup
from nlos_perception.safety.dynamics import Dynamics
from nlos_perception.safety.monitor import SafetyMonitor
from nlos_perception.tracking.frames import transform_track
from nlos_perception.tracking.site_tracker import SiteTracker, TrackingResult
from nlos_perception.trained.building import Building
from nlos_perception.trained.model import Model


class Detector:
    """With no `model`, it treats the camera as fixed unless the frames come with scans or depth."""

    def __init__(
        self,
        model: Model | Building | None = None,
        setup: Setup | None = None,
        dynamics: Dynamics | None = None,
        has_range_sensor: bool = False,
    ) -> None:
        models: Models = [model] if isinstance(model, Model) else model or []
        self.setup = setup or Setup()
        self.safety = SafetyMonitor(models, self.setup, dynamics)
        if self.setup.use_camera:
            self.rectifier = Rectifier(models, self.setup, has_range_sensor)
            self.evidence_detector = EvidenceDetector(models, self.setup, has_range_sensor)
        self._site_tracker = SiteTracker(model) if isinstance(model, Model) else None
        self._decoder = Decoder()

    def process_frame(self, frame: Frame) -> Detection:
        """Frames must come in the order of their capture."""
        now = self._prepare_frame(frame)
        geometry = self.safety.update_geometry(frame.robot, now)
        tracking = None
        if self.setup.use_camera:
            observations = self.rectifier.observe_cells(frame, geometry)
            evidence = self.evidence_detector.detect(observations)
            self.rectifier.apply_evidence(evidence)
            tracking = self._track_site_objects(evidence[0])
            self.safety.add_evidence(evidence, tracking.tracks if tracking else ())
        detection = self._build_detection(frame, self.safety.summarize_evidence(now), tracking)
        if self._site_tracker or self.safety.has_geometry_source:
            limit, geometry_limit = self.safety.compute_limit(now)
            return replace(
                detection, speed_limit=limit, geometry_speed_limit=geometry_limit, geometry=geometry
            )
        return detection

    __call__ = process_frame

    def process_image(self, pixels: Array, time_s: float) -> Detection:
        """`pixels` is grey or RGB; 8-bit values are sRGB and 16-bit ones linear."""
        return self.process_frame(Frame(round(time_s * 1e9), self._decoder.from_array(pixels)))

    def _prepare_frame(self, frame: Frame) -> int:
        """Fill in the robot's pose from a pose topic, if that replaces TF. Returns the present time."""
        if (frame.pose is not None or self.setup.needs_pose) and not self._site_tracker:
            frame.use_pose_topic(self.setup.mount, self.setup.map_frame)
        robot_pose = frame.robot.robot_pose if frame.robot else None
        # An image that arrives late is older than the odometry that comes with it.
        return max(frame.stamp, robot_pose.stamp) if robot_pose else frame.stamp

    def _track_site_objects(self, evidence: Evidence) -> TrackingResult | None:
        if self._site_tracker is None or evidence.signal.features is None:
            return None
        return self._site_tracker.update_tracks(evidence.stamp, evidence.signal.features)

    def _build_detection(
        self, frame: Frame, evidence: Sequence[Evidence], tracking: TrackingResult | None
    ) -> Detection:
        if tracking and evidence[0].status == Status.OBJECT:
            return Detection(
                frame.stamp, evidence[0], (), tracking.tracks, tracking.classification, tracking.measurement
            )
        legs = tuple(entry for entry in evidence if entry.hidden)
        tracks = tuple(leg.hidden.track for leg in legs if leg.hidden and leg.hidden.track)
        robot = frame.robot.robot_pose if frame.robot else None
        robot_pose = robot.pose if robot else None
        if robot and robot.map_from_odometry is not None:
            robot_pose = compose_poses(robot.map_from_odometry, robot.pose)
            tracks = tuple(transform_track(robot.map_from_odometry, track) for track in tracks)
        return Detection(frame.stamp, evidence[0], legs, tracks, robot_pose=robot_pose)
