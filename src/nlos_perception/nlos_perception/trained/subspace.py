"""A site's light model: the empty scene, and the linear subspace of the changes that objects cause."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nlos_perception.arrays import Array, compute_upper_median


@dataclass(frozen=True)
class SignalSubspace:
    """All values are in log intensity, which makes them independent of albedo and exposure.

    Every array but `basis` has a leading axis of lightings: mixtures of flashlight and lamps.
    """

    basis: Array  # cells × modes, scaled so that the coefficients of objects have equal variance
    flashlight_fractions: Array  # the flashlight's fraction of the median cell's intensity
    empty_log_intensity: Array  # cells, up to an exposure offset
    flicker_pattern: Array  # cells: the change when the flashlight flickers relative to the lamps
    flicker_modes: Array  # cells × modes: that pattern's principal components over errors in the site file
    flicker_std: Array  # cells: the standard deviation that those components leave
    templates: Array  # templates × modes: coefficients of rendered objects across the search area

    @cached_property
    def template_rms(self) -> Array:
        """Lightings × templates: the RMS change over the cells."""
        gram = self.basis.T @ self.basis / len(self.basis)
        rms: Array = np.sqrt(((self.templates @ gram) * self.templates).sum(-1)) + 1e-9
        return rms

    @cached_property
    def median_template_rms(self) -> Array:
        return np.asarray(np.median(self.template_rms, 1))

    def select_lighting(self, intensity: Array, visible_mask: Array, surface_indices: Array) -> int:
        """Return the index of the lighting that fits an empty scene best, with a free albedo per surface."""
        measured = np.log(np.minimum(intensity, 1))
        error = np.zeros(len(self.flashlight_fractions))
        for surface_index in np.unique(surface_indices[visible_mask]):
            mask = visible_mask & (surface_indices == surface_index)
            expected = self.empty_log_intensity[:, mask]
            offset = compute_upper_median(measured[mask] - expected)[:, None]
            # Clip the prediction at saturation, like the measurement.
            error += np.abs(np.minimum(expected + offset, 0) - measured[mask]).sum(1)
        return int(error.argmin())
