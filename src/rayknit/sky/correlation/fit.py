"""What one sky says of the signal: its threshold, its share, its blur, and its field."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit, logsumexp

from rayknit.core.simd import LANES
from rayknit.sky.correlation.assumptions import NO_FIELD
from rayknit.sky.correlation.flux import ANGLES_DEG, Way
from rayknit.sky.correlation.likelihood import log_ratios, sites_of, statistic_of
from rayknit.sky.correlation.model import FittedModel, Selection
from rayknit.sky.correlation.profile import FAINTEST
from rayknit.sky.correlation.signal import Signal, Tables
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Skies

_LOGITS = np.linspace(logit(1e-4), logit(0.9999), 93)
_SMEARINGS_DEG = 3 * np.sinh(np.linspace(0, np.arcsinh(20), LANES))
_FINE_LOGITS, _FINE_STEPS = np.linspace(_LOGITS[0], _LOGITS[-1], 3001), np.arange(451) / 30
_MOST_GAIN = 0.03  # Of the TS, by a blur between two of the maps.
_LEAST_TS = 0.01  # Below it, rounding could choose the fit.


class Contours(NamedTuple):
    """The TS ``(n_fractions, n_blurs)`` of one field, against the signal fraction and the blur."""

    fractions: np.ndarray
    blurs_deg: np.ndarray
    statistic: np.ndarray


class FieldShare(NamedTuple):
    """A field's share of the posterior, its own TS, and its best signal fraction."""

    field: str
    share: float
    statistic: float
    signal_fraction: float


@dataclass(frozen=True)
class BestFit:
    """The best threshold of a correlation, and the fit there.

    Attributes
    ----------
    signal_fraction
        The share of the events at or above `min_energy_eev` that comes from the catalogue.
    field, strength
        The field that fits best, or "none", and the factor on its regular part.
    angle_deg, smearing_deg
        The fitted blur per axis. One is None: it is either the same at every energy, or that at
        10 EV, on top of the field's own.
    signal_fraction_interval, blur_interval_deg
        Where the TS is within 1 of its maximum: about 68% intervals, for a significant signal.
    thresholds_eev, statistics
        The TS at each threshold.
    """

    min_energy_eev: float
    n_events: int
    signal_fraction: float
    signal_fraction_interval: tuple[float, float]
    field: str
    strength: float
    angle_deg: float | None
    smearing_deg: float | None
    blur_interval_deg: tuple[float, float]
    thresholds_eev: tuple[float, ...]
    statistics: tuple[float, ...]

    def __str__(self) -> str:
        way = "with no coherent deflection" if self.field == NO_FIELD else f"through {self.field}"
        way = way if self.angle_deg is None else f"blurred by {self.angle_deg:.1f}°"
        return (
            f"{self.signal_fraction:.1%} of the {self.n_events:,} events at or above "
            f"{self.min_energy_eev:.4g} EeV from the catalogue, {way}"
        )


class Fit:
    """The fit of one sky, at the threshold with the highest TS."""

    def __init__(
        self, signal: Signal, sky: Skies, exposure: Exposure, thresholds_eev: tuple[float, ...]
    ) -> None:
        self._signal, self._log_ratios = signal, partial(log_ratios, signal, sky, exposure)
        ratios, energy = self._log_ratios(thresholds_eev)[0], sky.energy_eev[0]
        self._statistics = statistic_of(signal, ratios).double().numpy()
        self._thresholds = thresholds_eev or (float(f"{energy.min():.7g}"),)
        best = int(self._statistics.argmax())
        self._threshold, self._ratios = self._thresholds[best], ratios[best].double().numpy()
        self._ways, self._priors = [*signal.priors], np.array([*signal.priors.values()])

        cut = torch.tensor([self._threshold]) if thresholds_eev else energy.min()[None]
        (sites, site), kept = sites_of(sky, exposure), energy >= cut
        layers = signal.layers(energy[kept], cut)
        self._events = Selection(kept, sky.directions[0, kept], layers, site[0, kept], sites)

    def statistics_at(self, thresholds_eev: tuple[float, ...]) -> np.ndarray:
        """Return the sky's TS at any rising thresholds."""
        return statistic_of(self._signal, self._log_ratios(thresholds_eev))[0].double().numpy()

    def _curves(self, tables: Tables) -> np.ndarray:
        """Return each way's TS at the signal fractions of `_LOGITS`, ``(n_fractions, n_ways)``."""
        excess = torch.sub(*self._events.look_up(tables))
        terms = ((share * excess).clamp_(min=FAINTEST - 1).log1p_() for share in expit(_LOGITS))
        return 2 * torch.stack([term.sum(dim=0) for term in terms]).double().numpy()

    @cached_property
    def _ranking(self) -> list[tuple[float, float, int]]:
        """Each field's share, its TS and the index of its best way, from the most probable down."""
        evidence, found = self._ratios + np.log(self._priors), []
        for field in self._signal.assumed.field:
            (own,) = np.nonzero([way.field == field for way in self._ways])
            total = logsumexp(evidence[own])
            statistic = max(2 * (total - np.log(self._priors[own].sum())), 0)
            share = np.exp(total - logsumexp(evidence))
            found.append((float(share), float(statistic), int(own[evidence[own].argmax()])))
        return sorted(found, key=lambda one: -one[0])

    @cached_property
    def fields(self) -> list[FieldShare]:
        """The fields, from the most probable down."""
        if self._signal.assumed.is_augers:
            statistic = float(self._statistics.max())
            return [FieldShare(NO_FIELD, 1.0, statistic, self.best.signal_fraction)]
        tables = self._signal.tables(*self._events.coverage)
        curves = CubicSpline(_LOGITS, self._curves(tables))(_FINE_LOGITS)
        fractions = expit(_FINE_LOGITS[curves.argmax(axis=0)]) * (curves.max(axis=0) > _LEAST_TS)
        return [
            FieldShare(self._ways[way].field, share, statistic, float(fractions[way]))
            for share, statistic, way in self._ranking
        ]

    @cached_property
    def _plane(self) -> tuple[Way, str, Contours]:
        """The best field's way, the name of its free blur, and the TS on a fine grid."""
        way, steps = self._ways[self._ranking[0][2]], np.arange(LANES)
        is_angle = way.field == NO_FIELD and way.angle_deg >= ANGLES_DEG[0]
        name, blurs = ("angle_deg", ANGLES_DEG) if is_angle else ("smearing_deg", _SMEARINGS_DEG)
        if self._signal.assumed.is_augers:
            tables = self._signal.tables(*self._events.coverage)
        else:
            ways = [way._replace(**{name: blur}) for blur in blurs.tolist()]
            tables = self._signal.tables_of(ways, *self._events.coverage)
        curves = CubicSpline(_LOGITS, self._curves(tables))(_FINE_LOGITS)
        surface = curves @ CubicSpline(steps, np.eye(LANES))(_FINE_STEPS).T
        # A spline rings where a wider blur suddenly brings an object into view.
        beside = (curves[:, rounded(_FINE_STEPS).astype(int)] for rounded in (np.floor, np.ceil))
        ceiling = np.maximum(*beside) + _MOST_GAIN * max(curves.max(), 0)
        axes = expit(_FINE_LOGITS), CubicSpline(steps, blurs)(_FINE_STEPS)
        return way, name, Contours(*axes, np.minimum(surface, ceiling))

    @property
    def contours(self) -> Contours:
        """The likelihood of the best field, on a grid for plots."""
        fractions, blurs, statistic = self._plane[2]
        return Contours(fractions[::10], blurs[::5], statistic[::10, ::5])

    @cached_property
    def best(self) -> BestFit:
        """The highest point of the `contours`."""
        way, name, plane = self._plane
        fractions, blurs = plane.fractions.round(5).tolist(), plane.blurs_deg.round(2).tolist()
        row, column = np.unravel_index(plane.statistic.argmax(), plane.statistic.shape)
        top = plane.statistic[row, column]
        rows, columns = np.nonzero(plane.statistic >= min(max(top, 0) - 1, top))
        return BestFit(
            self._threshold,
            len(self._events.layers),
            fractions[row] if top > _LEAST_TS else 0.0,
            (fractions[rows.min()] if top > 1 else 0.0, fractions[rows.max()]),
            way.field,
            way.strength,
            blurs[column] if name == "angle_deg" else None,
            blurs[column] if name == "smearing_deg" else None,
            (blurs[columns.min()], blurs[columns.max()]),
            self._thresholds,
            tuple(self._statistics.round(3).tolist()),
        )

    @cached_property
    def model(self) -> FittedModel:
        """The model of the `best` fit."""
        way, name, _ = self._plane
        way = way._replace(**{name: getattr(self.best, name)})
        return FittedModel(self._signal, self._events, way, self.best.signal_fraction)
