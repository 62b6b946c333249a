"""Finds the spatial frequency of mains banding, so that four patterns cover it.

The general basis of `detection.banding` would take 24 of the about 100 degrees of freedom of a driving frame.
"""

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.corner.observation import CellObservation
from nlos_perception.registration.driving.cell_changes import ROW_BIN_COUNT

# Periods per image: a ripple of 100 or 120 Hz, and a readout of 8 to 40 ms.
CANDIDATE_FREQUENCIES = np.arange(0.8, 4.9, 0.08)
_PHASES = 2 * np.pi * np.outer(CANDIDATE_FREQUENCIES, (np.arange(ROW_BIN_COUNT) + 0.5) / ROW_BIN_COUNT)
WAVES = np.stack([np.cos(_PHASES), np.sin(_PHASES)], 1)
# The spectrum is updated in each of the first frames, and then in one of `UPDATE_STRIDE`.
INITIAL_FRAME_COUNT, UPDATE_STRIDE, SPECTRUM_DECAY = 20, 8, 0.99
FLOOR_WEIGHT, HALF_VARIANCE_PIXEL_COUNT = 0.3, 20


class BandFrequencyEstimator:
    def __init__(self) -> None:
        self._spectrum, self._frame_count = np.zeros(len(CANDIDATE_FREQUENCIES)), 0

    def fit_bands(self, cells: CellObservation, change: Array) -> tuple[Array, Array]:
        """Return the waves, as (present, earlier) × (cosine, sine) × cells, and 2 × cells: their combination
        that fits `change`, and the same a quarter period later."""
        self._frame_count += 1
        if self._frame_count <= INITIAL_FRAME_COUNT or not self._frame_count % UPDATE_STRIDE:
            self._spectrum = SPECTRUM_DECAY * self._spectrum + _fit_waves(cells, change, WAVES)[2]
        (waves,), (amplitudes,), _ = _fit_waves(cells, change, WAVES[[self._spectrum.argmax()]])
        quadrature = (amplitudes.reshape(2, 2)[:, ::-1] * [1, -1]).ravel()
        return waves.reshape(2, 2, -1), np.array([amplitudes, quadrature]) @ waves


def _fit_waves(cells: CellObservation, change: Array, row_waves: Array) -> tuple[Array, Array, Array]:
    """Per frequency: 4 × cells waves, their amplitudes, and the fraction of `change` they explain."""
    assert cells.normals is not None
    covariates = cells.covariates
    waves = np.concatenate([row_waves @ rows.T for rows in covariates["row_fractions"]], 1)
    weights = np.where(cells.normals[:, 2] > 0, FLOOR_WEIGHT, 1) / np.sqrt(
        1 + HALF_VARIANCE_PIXEL_COUNT / covariates["pixel_count"]
    )
    # Vignetting that is not yet learned would pass for wide bands, so it is projected out with the exposure.
    others = weights * np.array([np.ones(len(change)), *covariates["radial_changes"][:2]])
    projection = np.linalg.solve(others @ others.T + 1e-6 * np.eye(3), others)
    basis, target = (
        values - values @ others.T @ projection for values in (weights * waves, weights * change)
    )
    scores = basis @ target
    amplitudes = np.linalg.solve(basis @ basis.swapaxes(1, 2) + 0.01 * np.eye(4), scores[..., None])[..., 0]
    return waves, amplitudes, (amplitudes * scores).sum(1) / (target @ target + 1e-12)
