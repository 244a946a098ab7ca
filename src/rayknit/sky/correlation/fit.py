"""What one sky says of the signal: its share, its blur, and which field and objects it favours."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import expit, logit, logsumexp
from torch import Tensor

from rayknit.core.simd import LANES
from rayknit.sky.correlation import flux, grid
from rayknit.sky.correlation.assumptions import NO_FIELD
from rayknit.sky.correlation.flux import ANGLES_DEG, Way
from rayknit.sky.correlation.likelihood import log_ratios, sites_of, statistic_of
from rayknit.sky.correlation.profile import FAINTEST
from rayknit.sky.correlation.signal import Signal, Tables, null_flux, null_weights
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.skies import Skies

_LOGITS = np.linspace(logit(1e-4), logit(0.9999), 93)
_SMEARINGS_DEG = 3 * np.sinh(np.linspace(0, np.arcsinh(20), LANES))
_N_FINE = 3001, 451
_N_ENERGIES = 8
_NEGLIGIBLE = 1e-15  # Its product with any share is still a normal number.


class Contours(NamedTuple):
    """The TS ``(n_fractions, n_blurs)`` of one field, against the signal fraction and the blur."""

    fractions: np.ndarray
    blurs_deg: np.ndarray
    statistic: np.ndarray


class ObjectShares(NamedTuple):
    """Arrays ``(n_objects,)``, for the objects that take part.

    Attributes
    ----------
    flux_share
        Of the catalogue's flux that reaches the Galaxy.
    expected_events
        What the fitted model sends from it, through the field and the exposure.
    attributed_events
        The sum of the events' probabilities of coming from it.
    """

    flux_share: np.ndarray
    expected_events: np.ndarray
    attributed_events: np.ndarray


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
        way = f"through {self.field}" if self.angle_deg is None else f"within {self.angle_deg:.1f}°"
        return (
            f"{self.signal_fraction:.1%} of the {self.n_events:,} events at or above "
            f"{self.min_energy_eev:.4g} EeV from the catalogue, {way}"
        ).replace(f"through {NO_FIELD}", "with no coherent deflection")


class Fit:
    """The fit of one sky, at the threshold with the highest TS."""

    def __init__(
        self, signal: Signal, sky: Skies, exposure: Exposure, thresholds_eev: tuple[float, ...]
    ) -> None:
        self._signal, self._sky, self._exposure = signal, sky, exposure
        ratios = log_ratios(signal, sky, exposure, thresholds_eev)[0]
        self._statistics = statistic_of(signal, ratios).double().numpy()
        self._thresholds = thresholds_eev or (float(f"{sky.energy_eev.min():.7g}"),)
        best = int(self._statistics.argmax())
        self._threshold, self._ratios = self._thresholds[best], ratios[best].double().numpy()
        cut = torch.tensor([self._threshold]) if thresholds_eev else sky.energy_eev.min()[None]
        self._kept = sky.energy_eev[0] >= cut
        self._sites, site = sites_of(sky, exposure)
        columns = sky.directions, sky.energy_eev, site
        self._directions, self._energy, self._site = (part[0, self._kept] for part in columns)
        self._layers = signal.layers(self._energy, cut)
        self._last_layer = int(self._layers.max())

    def statistics_at(self, thresholds_eev: tuple[float, ...]) -> np.ndarray:
        """Return the sky's TS at any rising thresholds."""
        ratios = log_ratios(self._signal, self._sky, self._exposure, thresholds_eev)
        return statistic_of(self._signal, ratios)[0].double().numpy()

    def _at_events(self, tables: Tables) -> tuple[Tensor, Tensor]:
        """Return the maps at the events and their means, ``(n_events, n_ways)``.

        They are scaled so that a fraction f of them makes a share f of these events.
        """
        maps = torch.hstack(
            [grid.look_up(one, self._layers, self._directions) for one in tables.maps]
        )
        means = torch.hstack(list(tables.means[:, self._site, self._layers]))
        return maps / means.mean(dim=0), means / means.mean(dim=0)

    def _curves(self, tables: Tables) -> np.ndarray:
        """Return each way's TS against the signal fraction, ``(n_fractions, n_ways)``."""
        excess = torch.sub(*self._at_events(tables))
        terms = ((share * excess).clamp_(min=FAINTEST - 1).log1p_() for share in expit(_LOGITS))
        return 2 * torch.stack([term.sum(dim=0) for term in terms]).double().numpy()

    @cached_property
    def _posterior(self) -> dict[Way, float]:
        priors = self._signal.priors
        weights = np.exp(self._ratios - self._ratios.max()) * [*priors.values()]
        return dict(zip(priors, (weights / weights.sum()).tolist(), strict=True))

    def _best_way(self, field: str) -> Way:
        return max(
            (way for way in self._posterior if way.field == field), key=self._posterior.__getitem__
        )

    @cached_property
    def _field_shares(self) -> dict[str, float]:
        shares = dict.fromkeys(self._signal.assumed.field, 0.0)
        for way, share in self._posterior.items():
            shares[way.field] += share
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    @cached_property
    def fields(self) -> list[FieldShare]:
        """The fields, from the most probable down."""
        if self._signal.assumed.is_augers:
            return [
                FieldShare(NO_FIELD, 1.0, float(self._statistics.max()), self.best.signal_fraction)
            ]
        curves = self._curves(self._signal.tables(self._sites, self._last_layer))
        found, fine = [], np.linspace(_LOGITS[0], _LOGITS[-1], _N_FINE[0])
        for field, share in self._field_shares.items():
            own = {way: prior for way, prior in self._signal.priors.items() if way.field == field}
            indices = [index for index, way in enumerate(self._posterior) if way in own]
            mean = logsumexp(self._ratios[indices], b=np.array([*own.values()]) / sum(own.values()))
            curve = CubicSpline(
                _LOGITS, curves[:, [*self._posterior].index(self._best_way(field))]
            )(fine)
            fraction = expit(fine[curve.argmax()]) * (curve.max() > 0)
            found.append(FieldShare(field, share, max(2 * float(mean), 0), float(fraction)))
        return found

    @cached_property
    def _plane(self) -> tuple[Way, str, Contours]:
        """The best field's way, the name of its free blur, and the TS on a fine grid."""
        way = self._best_way(next(iter(self._field_shares)))
        is_angle = way.field == NO_FIELD and way.angle_deg >= ANGLES_DEG[0]
        name, blurs = ("angle_deg", ANGLES_DEG) if is_angle else ("smearing_deg", _SMEARINGS_DEG)
        if self._signal.assumed.is_augers:
            tables = self._signal.tables(self._sites, self._last_layer)
        else:
            ways = [way._replace(**{name: blur}) for blur in blurs.tolist()]
            tables = self._signal.tables_of(ways, self._sites, self._last_layer)
        steps = np.arange(LANES)
        logits, places = (
            np.linspace(x[0], x[-1], n) for x, n in zip((_LOGITS, steps), _N_FINE, strict=True)
        )
        statistic = RectBivariateSpline(_LOGITS, steps, self._curves(tables))(logits, places)
        return way, name, Contours(expit(logits), CubicSpline(steps, blurs)(places), statistic)

    @property
    def contours(self) -> Contours:
        """The likelihood of the best field, on a grid for plots."""
        fractions, blurs, statistic = self._plane[2]
        return Contours(fractions[::10], blurs[::5], statistic[::10, ::5])

    @cached_property
    def best(self) -> BestFit:
        """The highest point of the `contours`."""
        way, name, (fractions, blurs, statistic) = self._plane
        row, column = np.unravel_index(statistic.argmax(), statistic.shape)
        top = max(statistic.max(), 0)
        rows, columns = np.nonzero(statistic >= min(top - 1, statistic.max()))
        blur = {"angle_deg": None, "smearing_deg": None, name: round(float(blurs[column]), 2)}
        return BestFit(
            self._threshold,
            len(self._energy),
            round(float(fractions[row]), 5) if top else 0.0,
            (
                round(float(fractions[rows.min()]), 5) * bool(top > 1),
                round(float(fractions[rows.max()]), 5),
            ),
            way.field,
            way.strength,
            blur["angle_deg"],
            blur["smearing_deg"],
            (round(float(blurs[columns.min()]), 2), round(float(blurs[columns.max()]), 2)),
            self._thresholds,
            tuple(self._statistics.round(3).tolist()),
        )

    @cached_property
    def _way(self) -> Way:
        way, name, _ = self._plane
        return way._replace(**{name: getattr(self.best, name)})

    @cached_property
    def _tables(self) -> Tables:
        return self._signal.tables_of([self._way], self._sites, self._last_layer)

    @cached_property
    def _membership(self) -> Tensor:
        signal, mean = (
            self.best.signal_fraction * part[:, 0] for part in self._at_events(self._tables)
        )
        return signal / (signal + (1 - mean).clamp(min=FAINTEST))

    @property
    def membership(self) -> np.ndarray:
        """Each event's probability of coming from the catalogue; 0 below the threshold."""
        return (
            torch.zeros(len(self._kept))
            .masked_scatter(self._kept, self._membership)
            .double()
            .numpy()
        )

    @cached_property
    def _layer_shares(self) -> Tensor:
        """The share of the events that each observatory has in each layer."""
        counts = torch.zeros(self._tables.means.shape[1:3])
        return counts.index_put_((self._site, self._layers), torch.tensor(1.0), True) / len(
            self._site
        )

    @cached_property
    def _signal_map(self) -> Tensor:
        maps, means = self._tables.maps[0, ..., 0], self._tables.means[0, ..., 0]
        return self._layer_shares.sum(dim=0) @ maps / (self._layer_shares * means).sum()

    def catalogue_flux(self, directions: np.ndarray) -> np.ndarray:
        """Return the flux of the catalogue's events, over their mean in the field of view."""
        values = self._signal_map * null_flux(self._sites[0], grid.points())
        return grid.on_sky(values, directions)

    def model_flux(
        self, exposure: Exposure, radius_deg: float, directions: np.ndarray
    ) -> np.ndarray:
        """Return the events of the whole model in circles, over those of an isotropic flux."""
        share, points = self.best.signal_fraction, grid.points()
        isotropic = null_weights(exposure)
        model = (
            isotropic * null_flux(self._sites[0], points) * (1 - share + share * self._signal_map)
        )
        both, edge = (
            torch.stack([model / model.sum(), isotropic], 1),
            np.cos(np.radians(radius_deg)),
        )
        parts = flux.in_parts(len(points), len(points))
        sums = torch.cat([(points[part] @ points.T).ge_(edge - 1e-6) @ both for part in parts])
        return grid.on_sky(sums[:, 0] / sums[:, 1].clamp(min=1e-20), directions)

    def _group_sums(
        self, arrivals: paths.Arrivals, layers: Tensor, weights: Tensor, shares: Tensor
    ) -> Tensor:
        """Divide each arrival direction's weight among the groups, by the flux that they send.

        `shares` ``(n_layers, n_groups)`` are the groups' shares of the flux outside the Galaxy.
        """
        centres, total = self._signal.groups.centres, torch.zeros(shares.shape[1])
        energy = torch.tensor(self._signal.energies(self._last_layer)).float()[layers]
        images = list(flux.images(arrivals, energy, [self._way], self._signal.nuclei))
        for part in flux.in_parts(len(layers), len(centres)):
            sent = torch.zeros(len(layers[part]), len(centres))
            for share, sources, sigma in images:
                image = paths.fisher_ratio(sources[part], sigma[part, 0], centres)
                sent.addcmul_(image, share.expand_as(sigma)[part])
            sent = sent.clamp_(min=_NEGLIGIBLE).mul_(shares[layers[part]])
            total += weights[part] / sent.sum(dim=1) @ sent
        return total

    @cached_property
    def objects(self) -> ObjectShares:
        """What each object adds."""
        groups, in_layer = self._signal.groups, self._layer_shares.sum(dim=0)
        shares = self._signal.shares(self._signal.energies(self._last_layer))
        by_group, emitted = groups.sums(shares).T, shares @ in_layer.double().numpy()
        within = (
            emitted / groups.sums(emitted[:, None])[groups.of_object, 0].clamp(min=1e-30).numpy()
        )
        arrivals = paths.Arrivals(self._directions)
        fitted = self._group_sums(arrivals, self._layers, self._membership, by_group)

        # A few layers, at quantiles of the energy, stand for them all.
        ranks = (torch.arange(_N_ENERGIES) + 0.5) / _N_ENERGIES * len(self._layers)
        layers, counts = self._layers.sort().values[ranks.long()].unique(return_counts=True)
        seen = self._layer_shares.T @ torch.stack([null_weights(site) for site in self._sites])
        expected = torch.zeros_like(fitted)
        for layer, count in zip(layers, counts, strict=True):
            weights = seen[layer] / in_layer[layer] * self._tables.maps[0, layer, :, 0] * count
            expected += self._group_sums(
                grid.arrivals(), layer.expand(len(weights)), weights, by_group
            )
        expected *= self.best.signal_fraction * len(self._layers) / expected.sum()
        return ObjectShares(
            emitted, *(within * n[groups.of_object].numpy() for n in (expected, fitted))
        )
