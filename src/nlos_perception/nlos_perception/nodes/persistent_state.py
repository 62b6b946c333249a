"""What a respawned node restores. Without it, someone who stands still would become background."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from nlos_perception.corner.stages import Rectifier
from nlos_perception.detection.evidence import Evidence
from nlos_perception.detection.status import Reason, Status
from nlos_perception.errors import NlosError
from nlos_perception.modes.setup import Setup
from nlos_perception.trained.model import Model

# A background model follows the light slowly, so it is saved only this often.
SAVE_INTERVAL_S = 60.0
# After these, the background model is a new one.
NEW_BACKGROUND_REASONS = (Reason.TAKING_REFERENCE, Reason.CHANGED, Reason.MOVED)


class PersistentState:
    """An empty `directory` stands for a temporary one, which lasts as long as the process."""

    def __init__(self, directory: str) -> None:
        self._temporary_directory = None if directory else TemporaryDirectory(prefix="nlos-")
        self.directory = Path(
            self._temporary_directory.name if self._temporary_directory else directory
        ).expanduser()
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise NlosError(f"memory={directory}: {error}") from None
        self._marker_path = self.directory / "occupied"
        self.is_occupied = self._marker_path.exists()

    def select_scene(self, sites: Sequence[Model], setup: Setup) -> None:
        """Each combination of models and corner poses has its own background file."""
        key = f"{[model.manifest.model_dump_json() for model in sites]} {setup.corner_pose}"
        self._background_path = self.directory / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.npz"
        self._saved_at_s = -math.inf

    @property
    def has_background(self) -> bool:
        return any(self.directory.glob(f"{self._background_path.stem}*.npz"))

    def record_status(self, status: Status) -> None:
        if status != Status.BLIND and self.is_occupied != (status == Status.OBJECT):
            self.is_occupied = not self.is_occupied
            with suppress(OSError):  # a full disk must not end the node
                self._marker_path.touch() if self.is_occupied else self._marker_path.unlink()

    def restore_background(self, rectifier: Rectifier) -> None:
        if self.has_background:
            rectifier.load_references(self._background_path, is_verified_empty=False)

    def save_background_if_due(self, rectifier: Rectifier, evidence: Evidence) -> None:
        time_s = evidence.stamp / 1e9
        if evidence.reason in NEW_BACKGROUND_REASONS:
            self._saved_at_s = -math.inf
        elif evidence.status == Status.CLEAR and not 0 <= time_s - self._saved_at_s < SAVE_INTERVAL_S:
            self._saved_at_s = time_s
            with suppress(NlosError, OSError):
                rectifier.save_references(self._background_path, overwrite=True)
