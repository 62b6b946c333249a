"""A site's trained model: a directory with a manifest, arrays and ONNX graphs."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from nlos_perception.arrays import Array
from nlos_perception.errors import NlosError
from nlos_perception.floor_plan.cells import Cells
from nlos_perception.floor_plan.site import Site
from nlos_perception.geometry.camera import MAX_REPROJECTION_ERROR, Camera, are_intrinsics_equal
from nlos_perception.inputs.intrinsics import CameraIntrinsics
from nlos_perception.network import Network
from nlos_perception.storage import read_manifest, verify_checksum, write_manifest
from nlos_perception.trained.coverage import Coverage
from nlos_perception.trained.migrations import open_site_network, read_site_arrays
from nlos_perception.trained.subspace import SignalSubspace

# The stored format is fixed: the keys of each .npz file, in the order of its dataclass's fields.
ARRAY_KEYS = {
    "cells.npz": ("corners", "surface"),
    "signatures.npz": ("basis", "mix", "empty", "share", "share_modes", "share_sigma", "probes"),
    "coverage.npz": ("origin", "significance", "error", "probe_significance"),
    "causes.npz": ("modes",),
}
# The manifest's stored keys, where they differ from the field names.
MANIFEST_KEYS = {
    "intrinsics": "lens",
    "expected_scores": "expected",
    "has_corrector": "corrects",
    "has_counter": "counts",
    "view_uses_measurement": "view_takes_sighting",
    "adaptation_scores": "adapted",
}

type MatrixRow = tuple[float, float, float, float]


class Manifest(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: MANIFEST_KEYS.get(name, name),
        populate_by_name=True,
        serialize_by_alias=True,
    )

    kind: Literal["corner model"] = "corner model"
    format: Literal[1, 2] = 2
    recipe: Literal["default", "paper"] = "default"
    site: Site
    intrinsics: CameraIntrinsics
    camera_pose: tuple[MatrixRow, MatrixRow, MatrixRow, MatrixRow]
    expected_scores: dict[str, float] = {}  # on held-out renders
    has_corrector: bool = False  # corrector.onnx adapts the locator to earlier measurements
    has_counter: bool = False  # counter.onnx resolves several objects
    view_uses_measurement: bool = False  # view.onnx takes the locator's output after the features
    adaptation_scores: dict[str, float] = {}  # error on held-out labelled frames, before and after --adapt
    files: dict[str, str] = {}  # SHA-256 of each file, set by write_manifest


@dataclass(frozen=True)
class Model:
    directory: Path
    manifest: Manifest
    cells: Cells
    subspace: SignalSubspace
    coverage: Coverage
    nuisance_modes: Array  # lightings × sources (lights, bystanders) × cells × modes; may have no sources

    @classmethod
    def load(cls, directory: Path | str) -> Self:
        directory = Path(directory).expanduser()
        manifest = read_manifest(directory, Manifest)
        file_arrays = []
        for file_name, keys in ARRAY_KEYS.items():
            arrays = read_site_arrays(directory / file_name, manifest.format)
            if set(arrays) != set(keys):
                raise NlosError(f"{directory / file_name} has the arrays {sorted(arrays)}; expected {keys}")
            file_arrays.append([arrays[key] for key in keys])
        cells, subspace, coverage, (nuisance_modes,) = file_arrays
        model = cls(
            directory, manifest, Cells(*cells), SignalSubspace(*subspace), Coverage(*coverage), nuisance_modes
        )
        model._validate_contents()
        return model

    def save(self) -> None:
        """Write the arrays and the manifest. Export the networks first: the manifest lists them."""
        parts = self.cells, self.subspace, self.coverage
        file_arrays = [[getattr(part, field.name) for field in fields(part)] for part in parts]
        for (name, keys), arrays in zip(
            ARRAY_KEYS.items(), [*file_arrays, [self.nuisance_modes]], strict=True
        ):
            named_arrays: dict[str, Any] = dict(zip(keys, arrays, strict=True))
            np.savez_compressed(self.directory / name, **named_arrays)
        write_manifest(self.directory, self.manifest)

    @property
    def site(self) -> Site:
        return self.manifest.site

    @property
    def camera(self) -> Camera:
        return Camera(self.manifest.intrinsics, np.array(self.manifest.camera_pose))

    def get_intrinsics_error(self, intrinsics: CameraIntrinsics) -> str:
        """Return an error message if `intrinsics` differ from the site's calibration, else ""."""
        if self.site.camera.calibration and not are_intrinsics_equal(self.manifest.intrinsics, intrinsics):
            return f"camera_info does not match the calibration that {self.directory} was trained with"
        return ""

    def load_network(self, name: str) -> Network:
        path = self.directory / f"{name}.onnx"
        if self.manifest.files and path.exists():
            verify_checksum(path, self.manifest.files)
        return open_site_network(path, self.manifest.format)

    def _validate_contents(self) -> None:
        """Check what checksums do not cover: an edited manifest, and arrays of the wrong shape."""
        subspace, floor_points = self.subspace, self.site.camera
        lighting_count, cell_count = subspace.flashlight_fractions.size, len(self.cells)
        error_px = self.camera.compute_reprojection_error(floor_points.pixels, floor_points.floor)
        checks = {
            "camera_pose": error_px <= MAX_REPROJECTION_ERROR * self.manifest.intrinsics.width,
            "signatures.npz": subspace.basis.shape[:1] == (cell_count,)
            and subspace.empty_log_intensity.shape == (lighting_count, cell_count)
            and all(np.isfinite(getattr(subspace, field.name)).all() for field in fields(subspace)),
            "coverage.npz": self.coverage.significance.shape[:-2] == (lighting_count, len(self.site.objects)),
        }
        for name, is_valid in checks.items():
            if not is_valid:
                raise NlosError(
                    f"{self.directory}: {name} and the other files do not belong together; train it again"
                )
