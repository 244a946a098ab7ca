"""How one quantity differs between two matched sets of events.

Values become normal scores among those of a like size. The scores' mean then gives a shift in
standard deviations whatever the distribution's shape, and their square gives a change of spread.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from rayknit.stereo.agreement.quantities import GAMMANESS, TELESCOPE, TOLERANCES, Quantities
from rayknit.stereo.agreement.weights import Matched

#: Fewer independent showers than this give no error worth trusting.
MIN_SHOWERS = 20
#: The change of the gammaness is that of the share which passes a cut of this efficiency.
CUT_EFFICIENCY = 0.7
_SHOWERS_PER_BAND, _MOST_BANDS = 25, 10
# Values within this share of either end all get one score, so that no outlier counts for much.
_TAIL, _NO_WEIGHT = 0.005, 1e-300
# Histograms span these quantiles, logarithmically if the ends differ by this factor.
_BINS, _SHOWN, _LOG_RANGE = 24, (0.005, 0.995), 8
# Below this, a difference is one of rounding.
_LEAST_ERROR = 1e-3


class Estimate(NamedTuple):
    """Observed less simulated."""

    value: float
    error: float
    p_value: float


@dataclass(frozen=True)
class Histograms:
    """Each set's `shares` in the bins and their `errors`, (2, n_bins), the observed first."""

    edges: np.ndarray
    shares: np.ndarray
    errors: np.ndarray
    logarithmic: bool


@dataclass(frozen=True)
class Difference:
    """A `shift` in standard deviations, and the relative changes of the `spread` and the values.

    The `change` of values that can be negative or zero is relative to their mean magnitude.
    """

    group: str
    name: str
    shift: Estimate
    spread: Estimate
    change: Estimate
    tolerance: float
    histograms: Histograms | None


def measure(quantities: Quantities, sets: Matched) -> dict[str, Difference | None]:
    """Compare each column that has values at all. One that a set has too few of gives None."""
    found: dict[str, Difference | None] = {}
    event, size = quantities.event, quantities.size
    whole = _Rows(sets, event, size)
    for name, values in quantities.columns.items():
        if (known := np.isfinite(values)).any():
            rows = (
                whole
                if known.all()
                else _Rows(sets, event[known], None if size is None else size[known])
            )
            enough = rows.n_showers >= MIN_SHOWERS
            found[name] = rows.compare(quantities.group, name, values[known]) if enough else None
    return found


class _Rows:
    """Rows that belong to events. Their `side` is 1 if observed, and each side weighs one."""

    def __init__(self, sets: Matched, event: np.ndarray, size: np.ndarray | None) -> None:
        self.sets, self.event, self.side = sets, event, sets.is_observed[event].astype(int)
        self.n_showers = min(sets.n_showers(event[self.side == side]) for side in (0, 1))
        self.band = np.zeros(len(event), np.uint8)
        if self.n_showers < MIN_SHOWERS:
            return
        self.weight = sets.weight[event] / np.bincount(self.side, sets.weight[event])[self.side]
        self.signed = (2 * self.side - 1) * self.weight
        if size is not None:
            n_bands = np.clip(self.n_showers // _SHOWERS_PER_BAND, 1, _MOST_BANDS)
            self.band = (self._ranks(size, np.argsort(size)) * n_bands).astype(np.uint8)

    def compare(self, group: str, name: str, values: np.ndarray) -> Difference:
        order, values = np.argsort(values), values.astype(float)
        rank = self._ranks(values, order)
        score, is_positive = ndtri(rank), values[order[0]] > 0 and name != GAMMANESS
        if is_positive:
            value, error, p_value = self._estimate(np.log(values))
            change = Estimate(np.expm1(value), error * np.exp(value), p_value)
        else:
            plain = (rank > 1 - CUT_EFFICIENCY) * 1.0 if name == GAMMANESS else values
            change = self._estimate(plain / (abs(plain) @ (self.weight * (1 - self.side)) or 1))
        drawn = None
        if not group.startswith(TELESCOPE):
            low, high = values[order[np.searchsorted(self.weight[order].cumsum() / 2, _SHOWN)]]
            drawn = self._histograms(values, low, high, is_positive)
        found = self._estimate(score), self._estimate(score * score / 2), change
        return Difference(group, name, *found, TOLERANCES.get(name, np.inf), drawn)

    def _ranks(self, values: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the share of its band's other rows below each value, with half of those at it.

        A row's own weight would draw it to the middle, and make the smaller set look narrower.
        """
        order = order[np.argsort(self.band[order], kind="stable")]
        band, ordered = self.band[order], values[order]
        is_new = np.append(True, (ordered[1:] != ordered[:-1]) | (band[1:] != band[:-1]))
        tie, own = is_new.cumsum() - 1, self.weight[order]
        at, totals = np.bincount(tie, own), np.bincount(band, own)
        below = (at.cumsum() - at / 2)[tie] - (totals.cumsum() - totals)[band] - own / 2
        ranks = np.empty(len(values))
        ranks[order] = (below / (totals[band] - own).clip(_NO_WEIGHT)).clip(_TAIL, 1 - _TAIL)
        return ranks

    def _estimate(self, values: np.ndarray) -> Estimate:
        """Compare the means, less each band's. Few showers make the test Student's."""
        sums, totals = (np.bincount(self.band, w) for w in (self.weight * values, self.weight))
        values = values - (sums / totals.clip(_NO_WEIGHT))[self.band]
        means = np.bincount(self.side, self.weight * values)
        influence = self.sets.influence(self.event, self.signed * (values - means[self.side])) ** 2
        variance, value = influence.sum(), float(means[1] - means[0])
        # After Satterthwaite.
        freedom = max(variance**2 / max(influence @ influence, _NO_WEIGHT), 1)
        error = max(float(np.sqrt(variance)), _LEAST_ERROR)
        return Estimate(value, error, float(2 * stdtr(freedom, -abs(value) / error)))

    @cached_property
    def _showers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The observed rows with their showers, numbered from 0, and then the simulated ones."""
        sides, shower = (np.flatnonzero(self.side == side) for side in (1, 0)), self.sets.shower
        return [(r, np.unique(shower[self.event[r]], return_inverse=True)[1]) for r in sides]

    def _histograms(
        self, values: np.ndarray, low: float, high: float, is_positive: bool
    ) -> Histograms:
        is_whole = low == high or bool((values == values.round()).all())
        logarithmic = bool(is_positive and high > low * _LOG_RANGE and high > _BINS * is_whole)
        edges = (np.geomspace if logarithmic else np.linspace)(low, high, _BINS + 1)
        if is_whole:
            step = np.ceil((high - low + 1) / _BINS)
            counted = (
                np.unique(edges.round()) if logarithmic else np.arange(low, high + step + 1, step)
            )
            edges = counted - 0.5
        # The outer bins hold what lies beyond them.
        column, shares, errors = np.searchsorted(edges[1:-1], values, "right"), [], []
        for rows, shower in self._showers:
            n_bins = len(edges) - 1
            cell, size = shower * n_bins + column[rows], (shower.max() + 1) * n_bins
            each = np.bincount(cell, self.weight[rows], size).reshape(-1, n_bins)
            total, share = each.sum(axis=1), each.sum(axis=0)
            variance = np.einsum("ij,ij->j", each, each) - 2 * share * (total @ each)
            shares.append(share)
            errors.append(np.sqrt((variance + share**2 * (total @ total)).clip(0)))
        return Histograms(edges, np.array(shares), np.array(errors), logarithmic)
