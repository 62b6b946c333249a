"""Nuisance patterns: the changes caused by exposure, vignetting, flicker and camera motion."""

from dataclasses import dataclass

import numpy as np

from nlos_perception.arrays import Array
from nlos_perception.registration.cells import RectifiedCells
from nlos_perception.trained.subspace import SignalSubspace

# The change of the log ratio of flashlight to lamps that is always tolerated as flicker.
FLICKER = 0.01
# Residual error of registration: in radians, and as a fraction of the distance to the cells.
REGISTRATION_STD = 0.0005
# Sensor nonlinearity: the black level as a fraction of white, and the error of the response's exponent.
BLACK_LEVEL, GAMMA_STD = 0.015, 0.1
# Column indices in the matrix of patterns.
GAIN, BALANCE, VIGNETTING = 0, 1, slice(2, 8)


@dataclass(frozen=True)
class Disturbance:
    """Changes of camera and lights since the background was recorded. They widen the nuisance priors."""

    radius2: Array  # each cell's squared normalized image radius in the background
    rotation: float = 0.0  # of the camera, in radians
    translation: float = 0.0  # of the camera, in corridor widths
    balance: float = 0.0  # log ratio of flashlight to lamps
    gain: float = 0.0  # log of exposure, or of all lights together
    learned_patterns: Array | None = None  # cells × patterns observed in the empty scene
    rotation_margin: float = 0.0  # further rotation, in radians, in frames that reuse the fit

    @property
    def balance_tolerance(self) -> float:
        return 1.5 * abs(self.balance) + FLICKER

    def covers_change(self, balance: float, gain: float) -> bool:
        """Return whether the priors cover `balance` and `gain` without being needlessly wide."""
        return (
            abs(balance) <= self.balance_tolerance
            and abs(gain) <= 1.5 * abs(self.gain) + 2 * FLICKER
            and abs(self.balance) <= 2 * abs(balance) + 5 * FLICKER
        )


def build_nuisance_patterns(
    subspace: SignalSubspace, lighting: int, cells: RectifiedCells, disturbance: Disturbance
) -> Array:
    """Return cells × patterns, each scaled by its prior standard deviation."""
    radius2, background_radius2 = cells.footprint.radius2, disturbance.radius2
    # Vignetting is a polynomial in radius2: its change so far, then its derivative for further rotation.
    radius2_margin = 2 * disturbance.rotation_margin * (1 + radius2) * cells.footprint.off_axis
    patterns = [
        np.array([np.ones(len(radius2)), subspace.flicker_pattern[lighting]]),
        np.array([radius2 - background_radius2, radius2**2 - background_radius2**2]),
        radius2_margin,
        2 * radius2 * radius2_margin,
        disturbance.balance_tolerance * subspace.flicker_modes[lighting].T,
    ]
    if disturbance.rotation or disturbance.translation:
        pose_std = np.repeat([REGISTRATION_STD, REGISTRATION_STD * (1 + 30 * disturbance.translation)], 3)
        patterns.append(pose_std[:, None] * cells.pose_jacobian)
    if (gain_step := abs(disturbance.gain) - 2 * FLICKER) > 0:
        intensity = np.maximum(cells.intensity, BLACK_LEVEL)
        log_intensity = np.log(intensity) - np.log(intensity).mean()
        nonlinearity = [BLACK_LEVEL / intensity, GAMMA_STD * log_intensity, GAMMA_STD * log_intensity**2 / 2]
        patterns.append(gain_step * np.array(nonlinearity))
    if disturbance.learned_patterns is not None:
        patterns.append(disturbance.learned_patterns.T)
    return np.concatenate(patterns).T
