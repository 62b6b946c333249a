"""The published status values and their reasons."""

from enum import StrEnum


class Status(StrEnum):
    """Listed from most to least urgent."""

    OBJECT = "object"
    BLIND = "blind"
    CLEAR = "clear"
    INACTIVE = "inactive"

    @property
    def priority(self) -> int:
        """Sort key: 0 is the most urgent."""
        return list(Status).index(self)


class Reason(StrEnum):
    """The cause of a status. The keyword before the colon is stable between releases; the text is not."""

    NONE = ""

    # Status.OBJECT. IN_VIEW is also a reason for Status.BLIND.
    HIDDEN = "hidden: the light change matches a person in the occluded region"
    STOPPED = "stopped: a person was detected, and no departure was observed"
    IN_VIEW = "in view: an object is in the camera's field of view"

    # Status.INACTIVE
    NO_CORNER = "no corner ahead"
    NO_BLIND_SPOT = "no corner ahead: no occluded region is near the robot's path"

    # Status.BLIND: the background model
    TAKING_REFERENCE = "no reference: acquiring the background"
    NO_REFERENCE = "no reference: none is saved; request one while the occluded region is empty"
    NO_EMPTY_SCENE = "no reference: a minimum or mean background cannot exclude a stationary object"

    # Status.BLIND: the image
    DARK = "dark: the image is underexposed, or the lens is covered"
    GLARE = "glare: too much of the image is saturated"
    COVERED = "covered: the image has too few edges"
    MOVED = "moved: the image cannot be registered to the reference"
    WRONG_SITE = "covered or moved: the image does not match the corner in the site file"
    MISREGISTERED = "moved: the image does not match the scene geometry and the robot's motion"
    FROZEN = "frozen: the camera repeats its frames"
    STALE = "stale: no images"
    STREAM_DOWN = "stale: the network stream is disconnected"
    BAD_FRAME = "bad frame"
    UNCALIBRATED = "uncalibrated: the images have no camera_info with a calibration"
    CAMERA_DISABLED = "no camera: it is disabled, so the speed limit is from geometry alone"

    # Status.BLIND: the evidence
    FAINT = "faint: the detection probability is too low at this illumination, noise and motion"
    UNWATCHED = "unwatched: an occluded region near the path is not observed by the camera"
    UNSURE = "unsure: the light change is too weak or too slow to classify"
    CHANGED = "changed: the illumination or the scene has changed, and the background is adapting"

    # Status.BLIND: the node
    NO_MODEL = "no model: it could not be loaded"
    RESTARTED = "restarted: a person was present when the node stopped, and may still be"
    OFF = "off: the node is not active"

    # Status.BLIND: the robot's other inputs
    NO_POSE = "no pose: none has been received"
    STALE_POSE = "no pose: the last one is too old"
    UNCERTAIN_POSE = "no pose: its covariance is too large"
    WRONG_POSE_FRAME = "no pose: it is not in the map frame"
    OFF_MAP = "no pose: it is outside the free space of the model's map"
    NO_MOUNT = "no pose: it places the camera on the floor, or facing the ceiling"
    NO_ODOMETRY = "no pose: odometry is missing or too old"
    STUCK_POSE = "no pose: odometry contradicts the motion that the sensors measure"
    NO_RANGE_DATA = "no range data: no recent usable scan or depth image"
    TIME_OFFSET = "time offset: the sensors' stamps are not synchronized"
    WRONG_MOUNT = "moved: the image motion contradicts the camera's mount in TF"

    @property
    def keyword(self) -> str:
        return self.partition(":")[0]


class Origin(StrEnum):
    """The source of the background model."""

    NONE = ""
    START_UP = "start-up"
    REQUEST = "request"
    SAVED = "saved"
    RECOVERED = "recovered"
    MINIMUM = "minimum"
    MEAN = "mean"


class Basis(StrEnum):
    """What `Status.CLEAR` asserts."""

    NONE = ""
    PRESENCE = "presence"  # Nobody is there: the user has verified that the background is empty.
    MOTION = "motion"  # Nobody moves there, and nobody was observed to stop there.


class Fault(Exception):
    """A frame cannot be measured. Rectifiers catch it and report it in a `CellObservation`."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.detail = detail
