"""A blob: the events of a source around its own direction, with no order in energy."""

from functools import lru_cache

import torch
from torch import Tensor

from rayknit.sky.networks.mixture.bells import Images, Tiles, lattice
from rayknit.sky.networks.mixture.sources import COARSE, Sources, arrivals, shared
from rayknit.sky.networks.streaks import padded
from rayknit.sky.networks.tracks.seeds import typical_size
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Skies

BLOB_WIDTHS_DEG = (9.0, 15.0, 25.0)

_BLOB_REACH = 2.0  # In widths, beyond a tile's furthest source.
_BLOB_SIZE = 0.85  # Over the size of a track as wide, which has more shapes to choose from.
_N_LATTICES = 4


@lru_cache(8)
def _blob_magnifications(exposure: Exposure, tiles: Tiles) -> Tensor:
    """Return m, ``(n_widths, 1, n_sources)``."""
    directions, weights, _ = arrivals(exposure)
    return _unbent(directions[:_N_LATTICES], weights[:_N_LATTICES]).total_flux(tiles).mean(dim=0)


def _unbent(directions: Tensor, weight: Tensor) -> Images:
    sigma = torch.tensor(BLOB_WIDTHS_DEG).deg2rad()[:, None, None]
    sigma, weight = torch.broadcast_tensors(sigma, weight[:, None, None])
    rigidity = torch.zeros(len(BLOB_WIDTHS_DEG), 1, dtype=torch.int64)
    return Images(torch.from_numpy(padded(directions.mT))[:, None, None], rigidity, sigma, weight)


def blobs(skies: Skies, exposure: Exposure) -> Sources:
    """Weigh a blob of each width at each direction. Its one "field" bends nothing."""
    tiles = lattice(COARSE, _BLOB_REACH)
    images = _unbent(skies.directions, torch.ones_like(skies.energy_eev))
    seen = shared(_blob_magnifications, exposure, tiles)
    density = torch.tensor(skies.n_events * arrivals(exposure)[2])
    size = _BLOB_SIZE * typical_size(density, torch.tensor(BLOB_WIDTHS_DEG).deg2rad())
    return Sources.weigh(images, tiles, None, seen.expand(len(skies), -1, -1, -1), size)
