"""Where arrival directions lead back to under each field, from a shipped table.

By Liouville's theorem the flux that arrives from a direction is the flux outside the Galaxy in
the direction that it leads back to. So one table gives the images of any source, with their
magnification, and an isotropic flux stays exactly isotropic.
"""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import astropy.units as u
import numpy as np
import torch
from astropy_healpix import bilinear_interpolation_weights, healpix_to_xyz
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding, embedding_bag

from rayknit.core import sphere
from rayknit.core.parallel import Workers
from rayknit.sky.physics.galaxy.fields import FIELDS, field_name
from rayknit.sky.physics.galaxy.tracker import track

TABLE = Path(__file__).parents[2] / "data" / "paths.npz"
NSIDE = 16

# The nodes are uniform in ln(1 + knee / R), from R = infinity down to 1 EV. From one to the next
# a typical ray moves by about 5°.
N_NODES, _KNEE_EV, _NODE_STEP = 41, 10.0, 0.06
LOWEST_RIGIDITY_EV = 1.0
_TOLERANCE = 1e-5  # Radians a step.
# A byte holds a component of a unit vector to 0.13° rms, or T to 1%.
_PER_UNIT, _PER_LOG_T = 127, 32
_TRAPPED_T = 50.0  # rad EV: a trapped ray has forgotten its direction.
_LOWEST_EXPONENT = -60.0  # Below it, single precision soon meets slow subnormal numbers.


@cache
def pixel_centres(nside: int = NSIDE) -> Tensor:
    """Return the centres of the HEALPix pixels in RING order, ``(12 nside², 3)``."""
    centres = np.stack(healpix_to_xyz(np.arange(12 * nside**2), nside, order="ring"), axis=-1)
    return torch.tensor(centres.round(15))  # JF12 jumps at z = 0: the equator lies exactly there.


def node_place(rigidity_ev: Tensor) -> Tensor:
    """Return where rigidities lie among the table's nodes, from 0 to ``N_NODES - 1``."""
    return ((_KNEE_EV / rigidity_ev).log1p() / _NODE_STEP).clamp(max=N_NODES - 1)


def node_rigidity_ev(place: Tensor) -> Tensor:
    """Return the inverse of `node_place`."""
    return _KNEE_EV / (place * _NODE_STEP).expm1()


def _tracked_node(field: str, node: int) -> NDArray[np.int8]:
    """Return the source direction and ln T of each Galactic pixel, as bytes ``(4, n_pixels)``."""
    arrivals = pixel_centres().numpy()
    rigidities = node_rigidity_ev(torch.full((len(arrivals),), node, dtype=torch.float64)).numpy()
    sources, turbulent = track(arrivals, rigidities, FIELDS[field], _TOLERANCE)
    trapped = np.isnan(turbulent)
    sources[trapped], turbulent[trapped] = arrivals[trapped], _TRAPPED_T
    values = np.vstack([sources.T * _PER_UNIT, np.log(turbulent) * _PER_LOG_T])
    return values.round().clip(-127, 127).astype(np.int8)


def tracked_table(field: str) -> NDArray[np.int8]:
    """Track a field's table, ``(n_nodes, 4, n_pixels)``, in about ten core-seconds.

    Each node holds its difference from the one before, modulo 256, since that compresses well.
    """
    nodes = Workers().map(partial(_tracked_node, field), range(N_NODES), f"Tracking {field}")
    return np.diff(nodes, axis=0, prepend=np.int8(0))


def write_table(path: Path) -> None:
    """Track every field, and write the file that is shipped as `TABLE`."""
    np.savez_compressed(path, allow_pickle=False, **{name: tracked_table(name) for name in FIELDS})


@cache
def table(field: str) -> Tensor:
    """Return the ICRS step from arrival to source, and T, ``(n_nodes, n_pixels, 4)``."""
    with np.load(TABLE) as file:
        values = torch.tensor(file[field].cumsum(axis=0, dtype=np.int8)).float().transpose(1, 2)
    steps = sphere.normalised(values[..., :3]) - pixel_centres().float()
    steps[0] = 0
    turbulent = (values[..., 3:] / _PER_LOG_T).exp()
    return torch.cat([sphere.galactic_to_icrs(steps), turbulent], dim=-1).contiguous()


class Arrivals:
    """ICRS arrival directions ``(n, 3)``, to be led back at any rigidity through any field.

    The table is interpolated in direction and in rigidity. At 6 EV the median error is 0.2°, and
    nine in ten rays are within 4°, half the turbulent blur. Below 1 EV the paths are those of 1 EV.

    Attributes
    ----------
    pixels, weights
        The table's four pixels around each direction ``(4, n)``, and their weights ``(4, n, 1)``.
    """

    def __init__(self, directions: Tensor) -> None:
        self.directions = directions.float()
        lon, lat = sphere.lon_lat(sphere.icrs_to_galactic(directions.double()))
        pixels, weights = bilinear_interpolation_weights(
            lon.numpy() * u.rad, lat.numpy() * u.rad, NSIDE, order="ring"
        )
        self.pixels, self.weights = torch.tensor(pixels), torch.tensor(weights).float()[..., None]
        self._by_direction = self.pixels.T.contiguous(), self.weights[..., 0].T.contiguous()

    def lead_back(self, field: str, rigidity_ev: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the ICRS source directions ``(..., n, 3)``, and T ``(..., n)`` in rad EV.

        `rigidity_ev` is one number, or has the shape ``(..., n)`` or ``(..., 1)``. The turbulent
        field blurs a ray by T/R per axis.
        """
        rigidity = torch.atleast_1d(torch.as_tensor(rigidity_ev, dtype=torch.float32))
        place = node_place(rigidity)
        node = place.long().clamp(max=N_NODES - 2)
        nodes = table(field_name(field))
        if place.shape == (1,):  # One rigidity: blending the two nodes first is four times as fast.
            blended = nodes[int(node)].lerp(nodes[int(node) + 1], place - node)
            pixels, weights = self._by_direction
            values = embedding_bag(pixels, blended, mode="sum", per_sample_weights=weights)
        else:
            rows = node[..., None, :] * nodes.shape[1] + self.pixels
            below, above = (
                (embedding(rows, part.flatten(0, 1)) * self.weights).sum(dim=-3)
                for part in (nodes, nodes[1:])
            )
            values = below.lerp(above, (place - node)[..., None])
        return sphere.normalised(self.directions + values[..., :3]), values[..., 3]

    def images(
        self,
        field: str,
        rigidity_ev: Tensor | float,
        *,
        smearing: float = 0.0,
        blur: float = 0.0,
        strength: float = 1.0,
    ) -> tuple[Tensor, Tensor]:
        """Return the centre ``(..., n, 3)`` and the width per axis of where each ray came from.

        Parameters
        ----------
        smearing
            T in rad EV that is added in quadrature: extragalactic fields, or the model's error.
        blur
            Radians that are added in quadrature at any rigidity, such as the resolution.
        strength
            A factor on the regular field.
        """
        sources, turbulent = self.lead_back(field, rigidity_ev / strength)
        return sources, ((turbulent**2 + smearing**2) / rigidity_ev**2 + blur**2).sqrt()

    def flux(
        self,
        sources: Tensor,
        field: str,
        energy_eev: Tensor | float,
        shares: Mapping[int, Tensor | float],
        **options: float,
    ) -> Tensor:
        """Return what each source sends here, over what an isotropic flux does, ``(n, n_sources)``.

        `sources` are ICRS unit vectors. `shares` gives each charge's share of the flux at
        `energy_eev`; each of these is one number, or one for each arrival direction. The options
        are those of `images`. The mean over all source directions is 1; the mean over the arrival
        directions is the magnification.
        """
        total = torch.zeros(len(self.directions), len(sources))
        for charge, share in shares.items():
            images = self.images(field, energy_eev / charge, **options)
            total.addcmul_(fisher_ratio(*images, sources), torch.as_tensor(share).reshape(-1, 1))
        return total


def fisher_ratio(centres: Tensor, sigma: Tensor, points: Tensor) -> Tensor:
    """Return Fisher densities over the uniform one, ``(..., n_points)``.

    They lie around `centres` ``(..., 3)``, with the widths per axis `sigma` ``(...)``.
    """
    kappa = sigma[..., None] ** -2
    exponent = ((centres * kappa) @ points.to(centres).T).sub_(kappa)
    return exponent.clamp_(_LOWEST_EXPONENT, 0).exp_().mul_(-2 * kappa / (-2 * kappa).expm1())


def heavy_shares(energy_eev: Tensor | float) -> dict[int, Tensor | float]:
    """Return the shares of nitrogen and silicon at an energy, by charge.

    Silicon takes over at 60 EeV, roughly as in Auger's fits of spectrum and composition.
    """
    silicon = 1 / (1 + (60 / energy_eev) ** 3)
    return {7: 1 - silicon, 14: silicon}
