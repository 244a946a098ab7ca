"""Which pointings a grid of simulations covers, and how much each node counts at one of them.

Responses depend on the air mass, then on the geomagnetic field across the axis, and last on the
azimuth at which the array is seen. All three are measured from the wanted pointing, so neither
north nor the zenith is special, and the nodes may be one, lie on a line, or cover an area.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import nnls

from rayknit.errors import InputError
from rayknit.stereo.events import frames
from rayknit.stereo.events.domain import air_mass, describe_pointing, distinct_pointings
from rayknit.stereo.events.site import Site

#: The energy at which a shower gives the same images grows with this power of the air mass.
ENERGY_POWER = 2.5
# So far beside the grid its edge still serves: 5% in threshold, and 2% through the field.
_BESIDE_LOG_AIR_MASS, _BESIDE_DEG = 0.02, 5.0
# The ends of a track may lie this much further out than its mean.
_TRACK_ALLOWANCE = 2.0
# The field enters by its square, in this unit. A difference of `_FIELD` moves energies by 2%.
_FIELD_UNIT_UT, _FIELD = 40.0, 0.16
#: The most by which the nodes' mean may miss the field.
FIELD_LIMIT = 2 * _FIELD
# Like `_FIELD`, these are worth one unit of error if the nodes' mean misses the pointing by them.
_LOG_AIR_MASS, _SIDEWAYS_DEG = 0.005, 45.0
# A node this far away in log air mass, in field or in degrees costs one unit through curvature.
_FAR = np.array([0.25, 0.7, 90.0])
_LEAST_WEIGHT = 0.002


def log_air_mass(pointings_deg: np.ndarray) -> np.ndarray:
    """Return the logarithm of the air mass of altitudes and azimuths, (..., 2)."""
    return np.log(air_mass(np.asarray(pointings_deg)[..., 0]))


def mean_pointing(track_deg: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Return the pointing with the mean log air mass of a track, (n, 2), at its mean azimuth."""
    axis = np.average(frames.frame_at(*track_deg.T)[:, 2], axis=0, weights=weights)
    depth = np.average(log_air_mass(track_deg), weights=weights)
    return np.array([np.degrees(np.arcsin(np.exp(-depth))), frames.alt_az(axis[None])[1][0]])


@dataclass(frozen=True, eq=False)
class Pointings:
    """The altitudes and azimuths of a grid's nodes, (n_nodes, 2), at a site."""

    nodes_deg: np.ndarray
    site: Site

    def weights(self, pointing_deg: np.ndarray) -> np.ndarray:
        """Return the nodes' weights at a pointing: none negative, and one in sum.

        They have the least expected error: the nodes' mean must meet the pointing, in air mass
        above all, and far nodes cost by the square of their distance. That is linear
        interpolation on a line of nodes. Within a box, all four corners count.
        """
        depth, field, sideways, _, angle = self._seen_from(pointing_deg)
        cost = ((np.c_[depth, field, angle] / _FAR) ** 2).sum(axis=1)
        missed = [depth / _LOG_AIR_MASS, field / _FIELD, sideways / _SIDEWAYS_DEG]
        weights = _least(np.vstack([missed, np.diag(cost)]), len(cost))
        weights[weights < min(_LEAST_WEIGHT, weights.max())] = 0
        return weights / weights.sum()

    def missed(self, pointing_deg: np.ndarray) -> np.ndarray:
        """Return by how much the weighted nodes miss a pointing's log air mass and its field."""
        return np.array(self._seen_from(pointing_deg)[:2]) @ self.weights(pointing_deg)

    def gap(self, pointing_deg: np.ndarray) -> float:
        """Return how far a pointing lies outside the grid. Up to 1, it is served.

        Inside, some mean of the nodes has its air mass and its azimuth. Nodes on opposite sides
        of the sky can meet that at the wrong field, so the field is checked too.
        """
        depth, _, sideways, ahead, _ = self._seen_from(pointing_deg)
        # The last column takes up any distance ahead, which the air mass has already fixed.
        rows = np.c_[[depth, sideways, ahead], [0, 0, -1]]
        rows /= np.array([_BESIDE_LOG_AIR_MASS, _BESIDE_DEG, _BESIDE_DEG])[:, None]
        outside = np.linalg.norm(rows @ _least(rows, len(depth)))
        return float(max(outside, abs(self.missed(pointing_deg)[1]) / FIELD_LIMIT))

    def check(self, mean_deg: np.ndarray, track_deg: np.ndarray) -> None:
        """Refuse a track, (n, 2), that leaves the grid."""
        points = [(mean_deg, 1.0), *((p, _TRACK_ALLOWANCE) for p in distinct_pointings(track_deg))]
        gaps = [self.gap(point) / allowed for point, allowed in points]
        if max(gaps) > 1:
            worst = points[int(np.argmax(gaps))][0]
            nearest = self.nodes_deg[self._seen_from(worst)[-1].argmin()]
            raise InputError(
                f"The responses do not cover {describe_pointing(*worst)}, and are not "
                f"extrapolated. They were simulated at {self}"
                + (f"; the nearest has {describe_pointing(*nearest)}" * (len(self.nodes_deg) > 1))
                + ". Add simulations beyond that pointing to 'rayknit stereo irf'."
            )

    def __str__(self) -> str:
        if len(self.nodes_deg) == 1:
            return describe_pointing(*self.nodes_deg[0])
        zenith, azimuth = 90 - self.nodes_deg[:, 0], np.sort(self.nodes_deg[:, 1] % 360)
        last = np.diff(azimuth, append=azimuth[0] + 360).argmax()
        spans = (zenith.min(), zenith.max()), (np.roll(azimuth, -1)[last], azimuth[last])
        zeniths, azimuths = (" to ".join(dict.fromkeys(f"{x:.3g}°" for x in s)) for s in spans)
        return f"{len(zenith)} pointings, at {zeniths} zenith angle and {azimuths} azimuth"

    def _seen_from(self, pointing_deg: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return each node's excess of log air mass and of field, and three angles.

        These are its distances from the zenith across and along the pointing's azimuth, and its
        distance from the pointing.
        """
        (axes, field), (axis, own) = self._placed, self._place(pointing_deg[None])
        turn = np.radians(self.nodes_deg[:, 1] - pointing_deg[1])
        lean = np.degrees(np.hypot(axes[:, 0], axes[:, 1]))
        depth = log_air_mass(self.nodes_deg) - log_air_mass(pointing_deg)
        angle = np.degrees(np.linalg.norm(axes - axis, axis=1))
        return depth, field - own, lean * np.sin(turn), lean * np.cos(turn), angle

    @cached_property
    def _placed(self) -> tuple[np.ndarray, np.ndarray]:
        return self._place(self.nodes_deg)

    def _place(self, pointings_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        axes = frames.frame_at(*pointings_deg.T)[:, 2]
        field = self.site.field_vector_ut(self.site) / _FIELD_UNIT_UT
        return axes, field @ field - (axes @ field) ** 2


def _least(rows: np.ndarray, n_summed: int) -> np.ndarray:
    """Return the x ≥ 0 with the shortest ``rows @ x`` whose first `n_summed` values sum to one.

    The length is homogeneous in x, so asking for the sum in one more row changes only the scale.
    """
    summed = np.arange(rows.shape[1]) < n_summed
    found = nnls(np.vstack([rows, summed]), np.eye(len(rows) + 1)[-1], maxiter=50 * len(summed))[0]
    return found / found[summed].sum()
