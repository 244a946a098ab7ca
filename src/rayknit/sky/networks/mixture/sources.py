"""The evidence for a source, from the images of the events.

With a share f of the events, a source at s has the likelihood ratio to isotropy

    prod over events of (1 + a w(s)) / (1 + a m(s)),    a = f / ((1 - f) m(s)).

Here w is its flux at the event over the isotropic flux. m is the mean of w over the exposure and
the sky's own energies, so the energies alone say nothing. The prior of s is proportional to m,
the flux that is seen from there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from threading import Lock
from typing import Any

import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.simd import LANES
from rayknit.sky.networks.mixture.bells import Images, Tiles
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy import paths

COARSE, FINE = 8, 16
"""HEALPix's nside for sources that lie 7.3° apart, and 3.7°."""

_MAX_SHARE = 0.8  # Some background remains, so the likelihood stays finite.
_LEAST_SEEN = 0.02  # Keeps `a` finite for a source that is hardly seen.
_N_ARRIVALS, _GOLDEN_ANGLE = 3072, math.pi * (3 - math.sqrt(5))
_TABLES = Lock()


@lru_cache(32)
def arrivals(exposure: Exposure) -> tuple[Tensor, Tensor, float]:
    """Return directions that sample the exposure, their weights, and the mean density.

    They are a Fibonacci lattice over the declinations in view, for each node of rigidity. Each
    is shifted, so that their errors average out.
    """
    shifts = sphere.uniform((2, paths.N_NODES, 1), torch.Generator().manual_seed(0)).double()
    steps, ends = torch.arange(_N_ARRIVALS).double(), exposure.sin_dec_at(torch.tensor([0.0, 1.0]))
    sin_dec = ends[0] + (ends[1] - ends[0]) * (steps + shifts[0]) / _N_ARRIVALS
    points = sphere.on_parallels(sin_dec, _GOLDEN_ANGLE * steps + math.tau * shifts[1]).float()
    density = exposure.density(points)
    weights = torch.nn.functional.normalize(density, p=1)
    return points, weights, float((weights * density).sum(dim=1).mean())


def shared(table: Callable[..., Tensor], *key: Any) -> Tensor:
    """Return a cached table, which only one thread makes."""
    with _TABLES:
        return table(*key)


@dataclass(frozen=True)
class Sources:
    """Sources with their evidence, each quantity ``(n_skies, n_variants, n_fields, n_sources)``.

    Attributes
    ----------
    index
        Which of the directions of `tiles` each one is.
    seen, amplitude
        m and a.
    log_likelihood
        The logarithm of the ratio to isotropy.
    """

    images: Images
    tiles: Tiles
    index: Tensor
    seen: Tensor
    amplitude: Tensor
    log_likelihood: Tensor

    @classmethod
    def weigh(
        cls, images: Images, tiles: Tiles, chosen: Tensor | None, seen: Tensor, size: Tensor
    ) -> "Sources":
        """Weigh the sources of the `chosen` tiles, or of all, with `size` events each."""
        n_events = images.sigma.shape[-1]
        share = (size / n_events).clamp(max=_MAX_SHARE)[..., None, None]
        amplitude = share / (1 - share) / (seen + _LEAST_SEEN)
        index = tiles.members.flatten() if chosen is None else tiles.members[chosen].flatten(-2)
        logs = images.log_product(tiles, chosen, amplitude.unflatten(-1, (-1, LANES))).flatten(-2)
        logs -= n_events * (amplitude * seen).log1p_()
        return cls(images, tiles, index.expand_as(logs), seen, amplitude, logs)

    @cached_property
    def evidence(self) -> Tensor:
        """The logarithm of each source's part of the Bayes factor for any direction."""
        prior = (self.seen + 1e-6) / len(self.tiles.directions)
        return self.log_likelihood + prior.log_()

    def near(self, targets: Tensor, sigma_deg: float) -> Tensor:
        """Return the log Bayes factor ``(n_skies, n_targets)`` of a source about each target.

        The sources must be a whole lattice.
        """
        logs = self.log_likelihood.flatten(1, 2).double()
        logs = logs.logsumexp(dim=1) - math.log(logs.shape[1])
        cos = (self.tiles.directions @ targets.T).double()
        prior, top = (cos / math.radians(sigma_deg) ** 2).softmax(dim=0), logs.amax(1, True)
        return ((logs - top).clamp(min=-600).exp() @ prior).log().add(top).float()

    def claims(self, posterior: Tensor, n_best: int = 12, n_rounds: int = 6) -> Tensor:
        """Return each event's chance ``(n_skies, n_events)`` to be from the source, if it is real.

        `posterior` need not be normalised. The likeliest sources get their sizes fitted.
        """
        best, at = posterior.flatten(1).topk(n_best)
        variant, field, _ = torch.unravel_index(at, posterior.shape[1:])
        index, seen, amplitude = (
            part.flatten(1).gather(1, at) for part in (self.index, self.seen, self.amplitude)
        )
        flux = self.images.flux(variant, field, self.tiles.directions[index])
        for _ in range(n_rounds):
            odds = amplitude[..., None] * flux
            claims = odds / (1 + odds)
            share = claims.mean(dim=-1).clamp(max=_MAX_SHARE)
            amplitude = share / (1 - share) / (seen + _LEAST_SEEN)
        return torch.einsum("sk,skn->sn", best.softmax(dim=1), claims)
