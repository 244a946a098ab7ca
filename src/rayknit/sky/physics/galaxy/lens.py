"""Lenses: where on our sky the flux from each extragalactic direction arrives.

A lens is made backwards. Every arrival pixel sends the same number of rays to the edge of the
Galaxy, and the rays are then filed by the direction in which they leave. So an isotropic flux
arrives exactly isotropic, as Liouville's theorem demands, and the number of rays filed under a
source's pixel is the magnification of its flux.
"""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from astropy_healpix import xyz_to_healpix
from numpy.typing import NDArray

from rayknit.core import sphere
from rayknit.core.jit import kernel, source_digest
from rayknit.core.parallel import Workers, piece_generator
from rayknit.output import cache_directory, sha256
from rayknit.sky.physics.galaxy import maps
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.physics.galaxy.maps import N_PIXELS, NSIDE, pixel_directions
from rayknit.sky.physics.galaxy.tracker import track

PAPER = "paper"
"""The name of the deflection by D/R and T/R, beside the names of the tracked fields."""

RAYS_PER_PIXEL = 32
LOCAL_TURBULENCE = 0.3
"""The part of T, in rad EV, that is left out of the lens and blurs the arrival direction instead.

No line of sight has less, and it keeps events that share a ray from forming a false pair.
"""

# Rigidity bins are uniform in ln(1 + knee / R): in 1 / R above the knee, and in ln R far below.
_KNEE_EV = 10.0
_BIN_WIDTH = 0.06
_BIN_COUNTS = (28, 40)  # down to 2.3 and to 1 EV
_TOLERANCE = 1e-5  # Radians a step; a pixel is 0.03 wide.
_TRAPPED_BLUR = 100.0  # Radians: a trapped ray has forgotten its direction.
_building = threading.Lock()


@dataclass(frozen=True)
class Optics:
    """Everything that a lens depends on.

    Attributes
    ----------
    field
        `PAPER`, or the name of a field to track through.
    turbulence
        One T for the whole sky, in rad EV, or None for the field's own.
    smearing
        T of the extragalactic fields, in rad EV.
    """

    field: str
    turbulence: float | None = None
    smearing: float = 0.0


class Lens(NamedTuple):
    """Rays by rigidity bin and source pixel. Pixels are those of `pixel_directions`."""

    starts: NDArray[np.int32]
    """(n_pixels + 1, n_bins): where the rays of a source pixel start in `arrivals`."""
    arrivals: NDArray[np.int16]
    """(n_bins, n_rays): the arrival pixel of each ray."""
    most_rays: NDArray[np.int32]
    """(n_pixels,): the largest number of rays that a source pixel has in any bin."""


@kernel
def rigidity_bin(rigidity_ev: float) -> int:
    """Return the bin of a rigidity; bin 0 reaches up to infinity."""
    return int(math.log(1.0 + _KNEE_EV / rigidity_ev) / _BIN_WIDTH)


@lru_cache(maxsize=_BIN_COUNTS[1])  # One field's rays serve its lenses of every smearing.
def _lead_back(field: str, rigidity_ev: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each arrival pixel's source direction in the regular field, and its T."""
    if field == PAPER:
        laws, arrivals = maps.straight_line_map(), torch.tensor(pixel_directions())
        coherent = torch.tensor(laws.coherent, dtype=torch.float64)
        angle = coherent.norm(dim=-1) / rigidity_ev
        sources = sphere.move(arrivals, sphere.normalised(coherent), angle)
        return sources, torch.tensor(laws.turbulent)
    rigidities = np.full(N_PIXELS, rigidity_ev)
    tracked, turbulent = track(pixel_directions(), rigidities, FIELDS[field], _TOLERANCE)
    trapped = np.isnan(turbulent)
    tracked[trapped], turbulent[trapped] = pixel_directions()[trapped], _TRAPPED_BLUR * rigidity_ev
    return torch.tensor(tracked), torch.tensor(turbulent)


def _build_bin(optics: Optics, index: int) -> dict[str, np.ndarray]:
    rigidity_ev = _KNEE_EV / math.expm1((index + 0.5) * _BIN_WIDTH)
    sources, turbulent = _lead_back(optics.field, rigidity_ev)
    if optics.turbulence is not None:
        turbulent = torch.full_like(turbulent, optics.turbulence)
    variance = (turbulent**2 - LOCAL_TURBULENCE**2).clamp(min=0) + optics.smearing**2
    rays = sphere.fisher(
        sources.float()[:, None].expand(-1, RAYS_PER_PIXEL, -1),
        variance.sqrt().float()[:, None] / rigidity_ev,
        piece_generator(0, index),
    )
    leaving = xyz_to_healpix(*rays.reshape(-1, 3).double().numpy().T, NSIDE, order="ring")
    order = np.argsort(leaving.astype(np.int16), kind="stable")
    return {
        "counts": np.bincount(leaving, minlength=N_PIXELS).astype(np.int32),
        "arrivals": (order // RAYS_PER_PIXEL).astype(np.int16),
    }


@lru_cache(maxsize=12)
def _assemble(optics: Optics, n_bins: int) -> Lens:
    bins = Workers(store=cache_directory() / "lenses").map(
        partial(_build_bin, optics),
        range(n_bins),
        f"Making the lens of {optics.field}",
        key=[optics, source_digest(_lead_back.__wrapped__), sha256(maps.TABLE)],
    )
    counts = np.stack([piece["counts"] for piece in bins], axis=1)
    starts = np.pad(counts, ((1, 0), (0, 0))).cumsum(axis=0, dtype=np.int32)
    return Lens(starts, np.stack([piece["arrivals"] for piece in bins]), counts.max(axis=1))


def lens(optics: Optics, lowest_rigidity_ev: float) -> Lens:
    """Return a lens that reaches down to a rigidity, or to 1 EV. It is computed only once."""
    n_bins = _BIN_COUNTS[rigidity_bin(lowest_rigidity_ev) >= _BIN_COUNTS[0]]
    with _building:
        return _assemble(optics, n_bins)
