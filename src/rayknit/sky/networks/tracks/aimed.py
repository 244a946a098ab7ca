"""The evidence of fitted tracks for a source in a given direction."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.sky.networks.tracks.fitting import Fit

# The width of a track is itself fitted, to a few events, so its source has Student's wide tails.
_FREEDOM = 5
# Nor does a real field bend along a great circle: this share of the deflection is uncertain.
_BENDING = 0.1


def evidence_at(evidence: Tensor, fits: Sequence[Fit], sources: Tensor) -> Tensor:
    """Return the logarithm of the Bayes factor for each of `sources`, ``(n_skies, n_sources)``.

    `evidence` ``(n_skies, n_tracks, len(fits))`` is that for a source anywhere. Given a direction,
    it grows by the ratio of the fit's density there to the even one.
    """
    terms = []
    for fit, own in zip(fits, evidence.unbind(2), strict=True):
        centre, along, _ = fit.tracks.frames.unbind(2)
        origin = sphere.move(centre, along, -fit.tracks.slope)
        variance = 1 / fit.position_precision + 1 / fit.slope_precision
        variance = (variance + (_BENDING * fit.tracks.slope) ** 2)[..., None]
        chords2 = (2 - 2 * origin @ sources.T).clamp(min=0)
        fall = -(_FREEDOM + 2) / 2 * (chords2 / variance / _FREEDOM).log1p()
        terms.append(own[..., None] + math.log(2) - variance.log() + fall)
    return torch.cat(terms, dim=1).logsumexp(dim=1)
