"""Cuts and responses between the nodes of a grid, through pyirf's estimators.

The threshold moves with the air mass, and a mean of two thresholds at fixed energy is no
threshold. So each node's energies are first scaled to the wanted air mass.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.interpolation import (
    EffectiveAreaEstimator,
    ParametrizedComponentEstimator,
    RadMaxEstimator,
)
from scipy.interpolate import make_interp_spline

from rayknit.errors import InputError
from rayknit.stereo.irf.binning import MIGRATION, SOLID_ANGLES, true_edges
from rayknit.stereo.irf.cuts import score_scale
from rayknit.stereo.irf.node import Node
from rayknit.stereo.irf.pointings import ENERGY_POWER, log_air_mass
from rayknit.stereo.irf.response import Response

# The levels of the quantiles that stand for a distribution. They crowd towards both tails.
_LEVELS = np.sin(np.linspace(0, np.pi / 2, 301)) ** 2
# A node of less weight does not narrow the range of energies.
_BINDING_WEIGHT = 0.1
_NO_AREA = 1e-30 * u.m**2


def at_energies(
    values: np.ndarray, edges: u.Quantity, wanted: u.Quantity, follow: bool = False
) -> np.ndarray:
    """Interpolate values along their first axis from some energy bins to others.

    Beyond the ends they stay as they are, or `follow` their slope.
    """
    old, new = (np.log(e[1:].value * e[:-1].value) for e in (edges.to(wanted.unit), wanted))
    line = make_interp_spline(old, values, k=min(1, len(old) - 1), check_finite=False)
    return line(new if follow else new.clip(old[0], old[-1]))


@dataclass(frozen=True)
class _Mixture:
    """The `weights` of some nodes, and the factors that take their energies to one air mass.

    pyirf gets the nodes as the corners of a simplex, with the weights as coordinates.
    """

    weights: np.ndarray
    stretch: np.ndarray

    @property
    def corners(self) -> np.ndarray:
        return np.eye(len(self.weights))[:, 1:]

    def aligned(
        self,
        values: Iterable[np.ndarray],
        edges: Iterable[u.Quantity],
        wanted: u.Quantity,
        follow: bool = False,
    ) -> np.ndarray:
        own = zip(values, edges, self.stretch, strict=True)
        return np.array([at_energies(v, e * factor, wanted, follow) for v, e, factor in own])

    def mean(self, values: np.ndarray, kind: type = ParametrizedComponentEstimator) -> np.ndarray:
        return kind(self.corners, values)(self.weights[1:])[0]

    def common(self, ranges: Iterable[u.Quantity]) -> u.Quantity:
        """Return the energies that the ranges of all nodes of weight share."""
        moved = u.Quantity(list(ranges)) * self.stretch[:, None]
        low, high = moved[self.weights >= min(_BINDING_WEIGHT, self.weights.max())].T
        if not low.max() < high.min():
            raise InputError("The simulations around this pointing have no safe energy in common.")
        return u.Quantity([low.max(), high.min()])


def interpolated(
    nodes: Sequence[Node], weights: np.ndarray, pointing_deg: tuple[float, float], per_decade: int
) -> Node:
    """Return the weighted mean of the nodes, with `per_decade` bins of true energy."""
    nodes, weights = list(compress(nodes, weights)), weights[weights > 0]
    first = nodes[0]
    if len(nodes) == 1:
        return Node(pointing_deg, first.responses, first.binning, first.point_like)
    depth = log_air_mass(np.array([node.pointing_deg for node in nodes]))
    mixture = _Mixture(weights, np.exp(ENERGY_POWER * (weights @ depth - depth)))
    true = true_edges(mixture.common(n.binning.true_energy[[0, -1]] for n in nodes), per_decade)
    responses = [_response(nodes, index, mixture, true) for index in range(len(first.responses))]
    return Node(pointing_deg, responses, replace(first.binning, true_energy=true), first.point_like)


def _response(nodes: Sequence[Node], index: int, mixture: _Mixture, true: u.Quantity) -> Response:
    parts = [node.responses[index] for node in nodes]
    edges = [node.binning.true_energy for node in nodes]
    logs = (np.log(part.effective_area.to_value(u.m**2)) for part in parts)
    areas = np.exp(mixture.aligned(logs, edges, true, follow=True)) * u.m**2
    area = EffectiveAreaEstimator(mixture.corners, areas, min_effective_area=_NO_AREA)

    # pyirf's own QuantileInterpolator is biased for bins of unequal width, as both of these have.
    found = (quantiles(p.energy_dispersion.swapaxes(1, 2), MIGRATION) for p in parts)
    dispersion = _density(mixture.mean(mixture.aligned(found, edges, true)), MIGRATION)
    psf = rate = None
    if not nodes[0].point_like:
        found = (quantiles(u.Quantity(p.psf).value, SOLID_ANGLES) ** 0.5 for p in parts)
        psf = _density(mixture.mean(mixture.aligned(found, edges, true)) ** 2, SOLID_ANGLES) / u.sr
    if len(rates := [p.background for p in parts if p.background is not None]) == len(parts):
        fine, logs = nodes[0].binning.background_energy, (np.log(rate.value) for rate in rates)
        moved = mixture.aligned(logs, [fine] * len(parts), fine, follow=True)
        rate = np.exp(mixture.mean(moved)) * rates[0].unit
    safe = mixture.common(part.safe_energy for part in parts)
    reco = nodes[0].binning.reco_energy
    cuts = _cuts([part.cuts for part in parts], mixture, reco)
    arrays = area(mixture.weights[1:])[0], dispersion.swapaxes(1, 2), psf, rate
    return Response(*arrays, safe.clip(reco[0], reco[-1]), cuts)


def _cuts(tables: Sequence[QTable], mixture: _Mixture, bins: u.Quantity) -> QTable:
    def mean(values: np.ndarray, kind: type = ParametrizedComponentEstimator) -> np.ndarray:
        return mixture.mean(mixture.aligned(values, [bins] * len(tables), bins), kind)

    def column(name: str) -> np.ndarray:
        return np.array([table[name].value for table in tables])

    cuts = tables[0]["event_type", "reco_energy_low", "reco_energy_high"]
    forth, back = score_scale(scores := column("gh_cut"))
    cuts["gh_cut"] = back(mean(forth(scores))).clip(scores.min(), scores.max())
    cuts["theta_cut"] = mean(column("theta_cut"), RadMaxEstimator) * u.deg
    # Rounding keeps the outer limits exact.
    for name in "direction_error_low", "direction_error_high":
        cuts[name] = mean(column(name)).round(9) * u.deg
    return cuts


def cumulative(density: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Return the share below each edge of the distributions along the last axis."""
    shares = np.insert((density * np.diff(edges)).cumsum(axis=-1), 0, 0, axis=-1)
    return shares / shares[..., -1:]


def quantiles(density: np.ndarray, edges: np.ndarray, levels: np.ndarray = _LEVELS) -> np.ndarray:
    """Return the quantiles of the distributions along the last axis."""
    # The outermost levels must fall into filled bins.
    levels, shares = levels.clip(1e-9, 1 - 1e-9), cumulative(density, edges)
    return np.apply_along_axis(lambda own: np.interp(levels, own, edges), -1, shares)


def _density(found: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Undo `quantiles`."""
    shares = np.apply_along_axis(lambda own: np.interp(edges, own, _LEVELS), -1, found)
    return np.diff(shares) / np.diff(edges)
