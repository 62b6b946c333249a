"""Form factors between surface elements, with a GGX specular term."""

from typing import NamedTuple

import numpy as np

from nlos_perception.arrays import Array
from nlos_training.render.jit import jit_compile, jit_inline
from nlos_training.render.visibility import EPSILON_M, fill_visibility, select_occluders

# Within these multiples of its own length, an emitter is integrated over 4 × 4 and 8 × 8 pieces.
NEAR_DISTANCE, CLOSE_DISTANCE = 3.0, 0.75
# For `compute_specular_ratio`; fitted to renders whose emitters are a sixth as wide.
LOBE_WIDENING = 0.5


class Receiver(NamedTuple):
    """A row of a receiver table: a small area, with its specular lobe for the direction `view`."""

    x: float
    y: float
    z: float
    normal_x: float
    normal_y: float
    normal_z: float
    size: float
    view_x: float
    view_y: float
    view_z: float
    gloss: float  # the GGX lobe's strength, relative to the diffuse reflectance
    roughness: float


SIZE = Receiver._fields.index("size")


class Rectangles(NamedTuple):
    """Diffuse emitters. `sides` is n × 2 × 3: two edges of each."""

    centre: Array
    sides: Array
    normal: Array

    @property
    def lengths(self) -> Array:
        lengths: Array = np.linalg.norm(self.sides, axis=2)
        return lengths

    def split(self, count: int) -> "Rectangles":
        """Return `count` × `count` consecutive pieces for each rectangle."""
        centres = self.centre[:, None] + compute_subdivision_offsets(count).T @ self.sides
        return Rectangles(
            centres.reshape(-1, 3), self.sides.repeat(count**2, 0) / count, self.normal.repeat(count**2, 0)
        )

    def to_receivers(self) -> Array:
        """Return a table of matte receivers."""
        table = np.zeros((len(self.centre), len(Receiver._fields)))
        table[:, : SIZE + 1] = np.column_stack([self.centre, self.normal, np.sqrt(self.lengths.prod(1))])
        return table


def compute_subdivision_offsets(count: int) -> Array:
    """Return 2 × count²: the centres of the pieces of a unit square, relative to its centre."""
    centres: Array = (np.indices((count, count)).reshape(2, -1) + 0.5) / count - 0.5
    return centres


_NEAR_OFFSETS, _CLOSE_OFFSETS = compute_subdivision_offsets(4), compute_subdivision_offsets(8)


@jit_inline
def get_receiver(table: Array, r: int) -> Receiver:
    row = table[r]
    return Receiver(
        row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10], row[11]
    )


@jit_inline
def compute_specular_ratio(receiver: Receiver, x: float, y: float, z: float, area: float) -> float:
    """Return the ratio of specular to diffuse reflection of the light from an area at (x, y, z).

    It is the GGX lobe, with Schlick's Fresnel term and Smith's masking. A narrow lobe would hit or miss the
    area's centre and leave stripes, so it is widened by the spread of half vectors that the area gives.
    """
    inverse_distance = 1 / np.sqrt(x * x + y * y + z * z + 1e-18)
    cosine = inverse_distance * max(
        x * receiver.normal_x + y * receiver.normal_y + z * receiver.normal_z, 0.0
    )
    view_cosine = (
        receiver.view_x * receiver.normal_x
        + receiver.view_y * receiver.normal_y
        + receiver.view_z * receiver.normal_z
    )
    # The half vector's squared length, and its squared components: along the normal, and lateral to the view.
    length2 = (
        2 + 2 * inverse_distance * (x * receiver.view_x + y * receiver.view_y + z * receiver.view_z) + 1e-9
    )
    lateral = (
        x * (receiver.normal_y * receiver.view_z - receiver.normal_z * receiver.view_y)
        + y * (receiver.normal_z * receiver.view_x - receiver.normal_x * receiver.view_z)
        + z * (receiver.normal_x * receiver.view_y - receiver.normal_y * receiver.view_x)
    )
    normal2, lateral2 = (
        (cosine + view_cosine) ** 2,
        (inverse_distance * lateral) ** 2 / (1 + 1e-9 - view_cosine**2),
    )
    alpha2, area_variance = receiver.roughness**2, LOBE_WIDENING * area * inverse_distance**2
    forward_alpha2, lateral_alpha2 = alpha2 + area_variance / 4, alpha2 + area_variance / length2
    alphas2, forward2 = forward_alpha2 * lateral_alpha2, max(length2 - normal2 - lateral2, 0.0)
    denominator = forward2 * lateral_alpha2 + lateral2 * forward_alpha2 + normal2 * alphas2
    fresnel = 0.04 + 0.96 * (1 - 0.5 * np.sqrt(length2)) ** 5
    masking = (cosine + np.sqrt(alpha2 + (1 - alpha2) * cosine**2)) * (
        view_cosine + np.sqrt(alpha2 + (1 - alpha2) * view_cosine**2)
    )
    lobe = alphas2 * np.sqrt(alphas2) * length2**2
    ratio: float = receiver.gloss * fresnel * lobe / (denominator**2 * masking + 1e-30)
    return ratio


def compute_specular_albedo(gloss: Array, roughness: Array, cosine: Array | None = None) -> Array:
    """Return the fraction of light that the lobe reflects, for this `cosine` or for diffuse incidence.

    It is Schlick's Fresnel term, with less of a rise at grazing angles for a rougher surface.
    """
    grazing = 1 / 21 if cosine is None else (1 - cosine) ** 5
    return np.asarray(np.minimum(gloss * (0.04 + 0.96 * (1 - np.sqrt(roughness)) * grazing), 0.8))


def compute_form_factors(walls: Array, receivers: Array, emitters: Rectangles) -> tuple[Array, Array]:
    """Return receivers × emitters: irradiance per unit radiosity. Also each row's sum without gloss.

    F = visibility × ∫ cos θ_receiver cos θ_emitter / (π r²) dA, over the emitter.
    """
    centre, normal = (np.ascontiguousarray(part.T, float) for part in (emitters.centre, emitters.normal))
    lengths = emitters.lengths
    walls = select_occluders(walls, centre[0], centre[1])
    return _compute_form_factors(
        walls, receivers, centre, normal, emitters.sides, lengths.prod(1), lengths.max(1)
    )


@jit_compile
def _compute_form_factors(
    walls: Array, receivers: Array, centre: Array, normal: Array, sides: Array, area: Array, max_side: Array
) -> tuple[Array, Array]:
    count = len(area)
    factors, totals = np.empty((len(receivers), count), np.float32), np.empty(len(receivers), np.float32)
    visibility, diffuse, specular, height = np.empty(count), np.empty(count), np.zeros(count), np.empty(count)
    # Approximate width of an emitter across any line of sight.
    widths = 0.7 * max_side
    for r in range(len(receivers)):
        receiver, previous = get_receiver(receivers, r), get_receiver(receivers, max(r - 1, 0))
        # Receivers with the same x and y have the same visibility.
        if r == 0 or receiver.x != previous.x or receiver.y != previous.y or receiver.size != previous.size:
            fill_visibility(
                walls, receiver.x, receiver.y, receiver.size, centre[0], centre[1], widths, visibility
            )
        for e in range(count):
            x, y, z = centre[0, e] - receiver.x, centre[1, e] - receiver.y, centre[2, e] - receiver.z
            height[e] = -(x * normal[0, e] + y * normal[1, e] + z * normal[2, e])
            diffuse[e] = _compute_point_factor(receiver, x, y, z, height[e], area[e])
        for e in range(count if receiver.gloss > 0 else 0):
            x, y, z = centre[0, e] - receiver.x, centre[1, e] - receiver.y, centre[2, e] - receiver.z
            specular[e] = diffuse[e] * compute_specular_ratio(receiver, x, y, z, area[e])
        for e in range(count):
            x, y, z = centre[0, e] - receiver.x, centre[1, e] - receiver.y, centre[2, e] - receiver.z
            distance2 = x * x + y * y + z * z
            if distance2 < (NEAR_DISTANCE * max_side[e]) ** 2 and height[e] > EPSILON_M and visibility[e] > 0:
                if distance2 < (CLOSE_DISTANCE * max_side[e]) ** 2:
                    diffuse[e], specular[e] = _integrate_emitter(
                        receiver, x, y, z, height[e], area[e], sides, e, _CLOSE_OFFSETS
                    )
                else:
                    diffuse[e], specular[e] = _integrate_emitter(
                        receiver, x, y, z, height[e], area[e], sides, e, _NEAR_OFFSETS
                    )
        total, is_glossy = 0.0, receiver.gloss > 0
        for e in range(count):
            factors[r, e] = visibility[e] * (diffuse[e] + is_glossy * specular[e])
            total += visibility[e] * diffuse[e]
        totals[r] = total
    return factors, totals


@jit_inline
def _compute_point_factor(
    receiver: Receiver, x: float, y: float, z: float, height: float, area: float
) -> float:
    """For a small emitter at offset (x, y, z). The receiver is `height` above the emitter's plane."""
    normal_offset = max(x * receiver.normal_x + y * receiver.normal_y + z * receiver.normal_z, 0.0)
    distance2 = x * x + y * y + z * z + 1e-18
    return (
        (height > EPSILON_M) * normal_offset * height * area / (distance2 * (np.pi * distance2 + 0.3 * area))
    )


@jit_inline
def _integrate_emitter(
    receiver: Receiver,
    x: float,
    y: float,
    z: float,
    height: float,
    area: float,
    sides: Array,
    e: int,
    piece_offsets: Array,
) -> tuple[float, float]:
    """Return the diffuse and specular form factors, summed over the pieces of an emitter."""
    diffuse, specular, count = 0.0, 0.0, piece_offsets.shape[1]
    for k in range(count):
        piece_x = x + piece_offsets[0, k] * sides[e, 0, 0] + piece_offsets[1, k] * sides[e, 1, 0]
        piece_y = y + piece_offsets[0, k] * sides[e, 0, 1] + piece_offsets[1, k] * sides[e, 1, 1]
        piece_z = z + piece_offsets[0, k] * sides[e, 0, 2] + piece_offsets[1, k] * sides[e, 1, 2]
        factor = _compute_point_factor(receiver, piece_x, piece_y, piece_z, height, area / count)
        diffuse += factor
        if receiver.gloss > 0:
            specular += factor * compute_specular_ratio(receiver, piece_x, piece_y, piece_z, area / count)
    return diffuse, specular


@jit_compile
def compute_specular_ratios(sources: Array, points: Array) -> Array:
    """Return sources × `points` (3 × n). The lobe is reciprocal, so `view` points at the light."""
    ratios = np.empty((len(sources), points.shape[1]), np.float32)
    for s in range(len(sources)):
        receiver = get_receiver(sources, s)
        for i in range(points.shape[1]):
            ratios[s, i] = compute_specular_ratio(
                receiver, points[0, i] - receiver.x, points[1, i] - receiver.y, points[2, i] - receiver.z, 0.0
            )
    return ratios
