"""A fitted model: its maps, and which events and objects its signal is made of."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayknit.sky.correlation import flux, grid
from rayknit.sky.correlation.flux import Way
from rayknit.sky.correlation.profile import FAINTEST
from rayknit.sky.correlation.signal import Signal, Tables, null_flux, null_weights
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy import paths

_N_ENERGIES = 8
_NEGLIGIBLE = 1e-15  # Its product with any share is still a normal number.


class Selection(NamedTuple):
    """The events of one sky that a threshold keeps.

    Attributes
    ----------
    kept
        Marks them among all events.
    layers, site
        Each one's layer of the maps, and its index into the observatories' exposures, `sites`.
    """

    kept: Tensor
    directions: Tensor
    layers: Tensor
    site: Tensor
    sites: tuple[Exposure, ...]

    @property
    def coverage(self) -> tuple[tuple[Exposure, ...], int]:
        """What tables have to cover: the observatories, and the last layer."""
        return self.sites, int(self.layers.max())

    def look_up(self, tables: Tables) -> tuple[Tensor, Tensor]:
        """Return the maps at the events and their means, ``(n_events, n_ways)``.

        They are scaled so that a fraction f of them makes a share f of these events.
        """
        maps = [grid.look_up(one, self.layers, self.directions) for one in tables.maps]
        means = torch.hstack(list(tables.means[:, self.site, self.layers]))
        return torch.hstack(maps) / means.mean(dim=0), means / means.mean(dim=0)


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


class FittedModel:
    """The null, and a `fraction` of the selected events from the catalogue by one `way`."""

    def __init__(self, signal: Signal, events: Selection, way: Way, fraction: float) -> None:
        self._signal, self._events, self._way, self._fraction = signal, events, way, fraction
        self._energies = signal.energies(events.coverage[1])
        tables = signal.tables_of([way], *events.coverage)
        own, mean = (fraction * part[:, 0] for part in events.look_up(tables))
        self._membership = own / (own + (1 - mean).clamp(min=FAINTEST))

        self._maps, means = tables.maps[0, ..., 0].clone(), tables.means[0, ..., 0]
        self._counts = torch.zeros(means.shape)  # By observatory and layer.
        self._counts.index_put_((events.site, events.layers), torch.tensor(1.0), accumulate=True)
        self._background = null_flux(events.sites[0], grid.points())
        over_null = self._counts.sum(dim=0) @ self._maps / (self._counts * means).sum()
        self._catalogue = over_null * self._background

    @property
    def membership(self) -> np.ndarray:
        """Each event's probability of coming from the catalogue; 0 below the threshold."""
        membership = np.zeros(len(self._events.kept))
        membership[self._events.kept.numpy()] = self._membership.numpy()
        return membership

    def catalogue_flux(self, directions: np.ndarray) -> np.ndarray:
        """Return the flux of the catalogue's events, over their mean in the field of view."""
        return grid.on_sky(self._catalogue, directions)

    def in_circles(
        self, exposure: Exposure, radius_deg: float, directions: np.ndarray
    ) -> np.ndarray:
        """Return the events of the whole model in circles, over those of an isotropic flux."""
        isotropic, points = null_weights(exposure), grid.points()
        model = isotropic * self._background.lerp(self._catalogue, self._fraction)
        both = torch.stack([model / model.sum(), isotropic], dim=1)
        edge, sums = np.cos(np.radians(radius_deg)), torch.empty_like(both)
        for part in flux.in_parts(len(points), len(points)):
            sums[part] = (points[part] @ points.T).ge_(edge) @ both
        return grid.on_sky(sums[:, 0] / sums[:, 1].clamp(min=_NEGLIGIBLE), directions)

    @cached_property
    def objects(self) -> ObjectShares:
        """What each object adds."""
        groups, layers, counts = self._signal.groups, self._events.layers, self._counts
        shares = self._signal.shares(self._energies)
        by_group, emitted = groups.sums(shares).T, shares @ counts.sum(dim=0).numpy() / len(layers)
        arrivals = paths.Arrivals(self._events.directions)
        attributed = self._divided(arrivals, layers, self._membership, by_group)

        # A few layers, at quantiles of the energy, stand for them all.
        ranks = (torch.arange(_N_ENERGIES) + 0.5) / _N_ENERGIES * len(layers)
        typical = layers.sort().values[ranks.long()].unique(return_counts=True)
        seen = counts.T @ torch.stack([null_weights(site) for site in self._events.sites])
        expected = torch.zeros_like(attributed)
        for layer, count in zip(*typical, strict=True):
            weights = count * seen[layer] / seen[layer].sum() * self._maps[layer]
            expected += self._divided(
                grid.arrivals(), layer.expand(len(weights)), weights, by_group
            )
        expected *= self._fraction * len(layers) / expected.sum()

        group = groups.of_object
        within = emitted / groups.sums(emitted[:, None])[group, 0].clamp(min=_NEGLIGIBLE).numpy()
        return ObjectShares(emitted, *(within * n[group].numpy() for n in (expected, attributed)))

    def _divided(
        self, arrivals: paths.Arrivals, layers: Tensor, weights: Tensor, shares: Tensor
    ) -> Tensor:
        """Divide each arrival direction's weight among the groups, by the flux that they send.

        `shares` ``(n_layers, n_groups)`` are the groups' shares of the flux outside the Galaxy.
        """
        centres, total = self._signal.groups.centres, torch.zeros(shares.shape[1])
        energy = torch.tensor(self._energies).float()[layers]
        images = list(flux.images(arrivals, energy, [self._way], self._signal.nuclei))
        for part in flux.in_parts(len(layers), len(centres)):
            sent = torch.zeros(len(layers[part]), len(centres))
            for share, sources, sigma in images:
                image = paths.fisher_ratio(sources[part], sigma[part, 0], centres)
                sent.addcmul_(image, share.expand_as(sigma)[part])
            sent = sent.clamp_(min=_NEGLIGIBLE).mul_(shares[layers[part]])
            total += weights[part] / sent.sum(dim=1) @ sent
        return total
