"""Null skies that lean towards the catalogue, with weights that undo the lean exactly.

A sky is drawn with a signal of one way, threshold and strength. Its weight is the null's density
over the mean density of all those choices. The test is made of the same likelihood ratios, so
skies with a high TS get nearly equal weights, and about a thousand give any p-value.

The lean is constant in cells of the null's uniform quantiles, where its density is known without
error. So a lean that fits the test badly costs precision, and leaves the estimate unbiased.
"""

import math

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from rayknit.core import sphere
from rayknit.sky.correlation import grid
from rayknit.sky.correlation.likelihood import sites_of
from rayknit.sky.correlation.signal import Signal
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.simulate import Isotropic

# Cells in the quantiles of right ascension and declination, each the mean of a few points.
_SHAPE, _POINTS_IN_CELL = (192, 80), 2
_N_CELLS = math.prod(_SHAPE)
# Thresholds whose counts are closer than this ratio add no skies of their own.
_COUNT_RATIO = 1.3
# The signals' strengths in sigma are a step apart, from here up to the score's.
_WEAKEST_SIGMA = 2.5
_FRACTIONS = np.geomspace(1e-5, 0.95, 12)
_SKIES_PER_PIECE = 24


class Tilt:
    """Draws the states of skies for importance sampling, in pieces of one way each.

    Attributes
    ----------
    n_pieces
        The weights hold for any whole number of rounds of so many pieces.
    """

    def __init__(
        self,
        signal: Signal,
        null: Isotropic,
        thresholds_eev: tuple[float, ...],
        score: float,
        smallest_p_value: float,
    ) -> None:
        self._null, self.n_pieces = null, len(signal.priors)
        self._order = null.energy_eev.argsort(descending=True, stable=True)
        sky = null.realise(torch.full((2, 1, len(self._order)), 0.5))
        (sites, site), energy = sites_of(sky, null.exposure), null.energy_eev[self._order]
        layers = signal.layers(energy, energy)
        # A kind of event is one observatory's, in one layer of the maps.
        pairs = torch.stack([site[0, self._order], layers])
        kinds, self._kinds = pairs.unique(return_inverse=True, dim=1)
        maps = signal.tables(sites, int(layers.max())).maps
        points = [_points(one) for one in sites]
        self._maps = torch.stack(
            [_in_cells(maps, layer, points[own])[:, : self.n_pieces] for own, layer in kinds.T]
        )
        self._maps /= self._maps.mean(dim=1, keepdim=True).clamp(min=1)
        self._means = self._maps.mean(dim=1, dtype=torch.float64).float()

        self._counts = [int((energy >= thresholds_eev[0]).sum()) if thresholds_eev else len(energy)]
        for count in (int((energy >= threshold).sum()) for threshold in thresholds_eev):
            if 0 < count * _COUNT_RATIO <= self._counts[-1]:
                self._counts.append(count)
        # A mean over the ways is lower than the best one's TS, by its prior.
        lead = 0 if signal.assumed.is_augers else 2 * math.log(self.n_pieces)
        top = min(math.sqrt(score + lead), 1 - ndtri(smallest_p_value))
        sigmas = np.arange(max(top, _WEAKEST_SIGMA + 0.1), _WEAKEST_SIGMA, -1)
        self._fractions = self._fractions_for(sigmas**2 / 2)

    def _fractions_for(self, log_ratios: np.ndarray) -> Tensor:
        """Return the fractions ``(n_counts, n, n_ways)`` that have these mean log ratios."""
        excess = self._maps[:, ::7] - self._means[:, None]
        ratios = ((1 + fraction * excess).clamp_(min=1e-6) for fraction in _FRACTIONS)
        # The linear term, whose mean is 0, is taken off so that a sample of the cells will do.
        per_event = torch.stack([(r.double().xlogy(r) - r + 1).mean(dim=1) for r in ratios], dim=2)
        totals = torch.stack([per_event[self._kinds[:count]].sum(dim=0) for count in self._counts])
        curves, wanted = np.log(totals.numpy().clip(1e-30)), np.log(log_ratios)
        found = np.apply_along_axis(lambda c: np.interp(wanted, c, np.log(_FRACTIONS)), 2, curves)
        return torch.tensor(np.exp(found), dtype=torch.float32).transpose(1, 2).contiguous()

    def draw(self, piece: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Return the state of a piece's skies, and the logarithms of their weights."""
        way, n_choices = piece % self.n_pieces, math.prod(self._fractions.shape[:2])
        n_repeats, n_events = -(-_SKIES_PER_PIECE // n_choices), len(self._order)
        leaning = torch.arange(n_events) < torch.tensor(self._counts)[:, None, None]
        fractions = (self._fractions[..., way, None] * leaning).flatten(0, 1).repeat(n_repeats, 1)
        chances = fractions * self._means[self._kinds, way]
        is_signal = sphere.uniform(chances.shape, generator) < chances

        cells = torch.randint(_N_CELLS, fractions.shape, generator=generator)
        steps = self._maps[..., way].double().cumsum(dim=1)
        steps = steps / steps[:, -1:] + torch.arange(len(steps))[:, None]
        kinds = self._kinds.expand_as(cells)[is_signal]
        quantiles = kinds + torch.rand(len(kinds), generator=generator, dtype=torch.float64)
        cells[is_signal] = torch.searchsorted(steps.flatten(), quantiles, right=True) % _N_CELLS

        corners = torch.stack([cells // _SHAPE[1], cells % _SHAPE[1]])
        state = torch.empty(corners.shape)
        places = corners + sphere.uniform(corners.shape, generator)
        state[..., self._order] = places / torch.tensor(_SHAPE)[:, None, None]
        return state, torch.stack([self._log_weight(one) for one in cells])

    def _log_weight(self, cells: Tensor) -> Tensor:
        excess = self._maps[self._kinds, cells] - self._means[self._kinds]
        pairs = zip(self._counts, self._fractions, strict=True)
        ratios = torch.cat([(f[:, None] * excess[:n]).add_(1).log_().sum(dim=1) for n, f in pairs])
        return math.log(ratios.numel()) - ratios.double().logsumexp((0, 1))


def _points(exposure: Exposure) -> Tensor:
    """Return the directions ``(n_cells * n, 3)`` of `n` points within each cell."""
    within = (torch.arange(_POINTS_IN_CELL) + 0.5) / _POINTS_IN_CELL
    corners = (torch.arange(float(n)) for n in _SHAPE)
    ra, dec, along, up = torch.cartesian_prod(*corners, within, within).T
    sin_dec = exposure.sin_dec_at((dec + up) / _SHAPE[1])
    return exposure.directions_at((ra + along) / _SHAPE[0], sin_dec)


def _in_cells(maps: Tensor, layer: Tensor, points: Tensor) -> Tensor:
    """Return a layer of the sets of maps as its means in the cells, ``(n_cells, n_maps)``."""
    values = torch.hstack([grid.look_up(one, layer, points) for one in maps])
    return values.unflatten(0, (_N_CELLS, -1)).mean(dim=1)
