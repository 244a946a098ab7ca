"""Sums over events of what sources send to them, for tiles of 16 sources at once.

An event has an *image* for each charge that it may have: the direction that it leads back to,
with a blur around it. A source's flux at the event, over the isotropic flux, is the sum of the
images' *bells* at the source. A bell is a polynomial that follows the Fisher distribution of the
same width, and ends at 4.5 widths.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from astropy_healpix import healpix_to_xyz
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.jit import inlined, kernel, kernel_with
from rayknit.core.simd import LANES, count_less, full, keep_less, lanes_less, load, repeat, store
from rayknit.errors import InputError

# A bell is (1 - (1 - cos) / (10 sigma²))^8. It has the variance sigma², and this height makes its
# mean over the sphere 1.
_POWER, _SPAN, _HEIGHT = 8, 10.0, 18.0
# Products start low, and the kernel takes their logarithm before they overflow.
_FIRST_PRODUCT, _LARGEST_PRODUCT = 1e-30, 1e26
_LEAST_ROOT = 1e-3  # Its eighth power is nothing, but not yet a slow subnormal number.
_OFFSET, _LIMIT, _N_ROWS = 3, 4, 5
_INDICES = np.arange(LANES, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Source directions ``(n_sources, 3)``, and tiles ``(n_tiles, 16)`` of indices into them.

    An image is left out of a tile that lies further off than `reach` of its widths.
    """

    directions: Tensor
    members: Tensor
    reach: float = 3.0

    @cached_property
    def layout(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The points ``(n_tiles, 3, 16)``, each tile's middle, and the longest chord from it."""
        points = self.directions[self.members]
        middles = sphere.normalised(points.sum(dim=1))
        radius = float((points - middles[:, None]).norm(dim=-1).max())
        return points.mT.contiguous().numpy(), middles.numpy(), radius


@cache
def lattice(nside: int, reach: float = 3.0) -> Tiles:
    """Return the centres of the HEALPix pixels, each in one compact tile."""
    centres = healpix_to_xyz(np.arange(12 * nside**2), nside, order="nested")
    directions = torch.tensor(np.stack(centres, axis=-1)).float()
    return Tiles(directions, torch.arange(len(directions)).view(-1, LANES), reach)


@dataclass(frozen=True)
class Images:
    """The images of events, under some fields and some variants of a source.

    Attributes
    ----------
    centres : (n_skies, n_rigidities, n_fields, 3, n_padded)
        The last axis is filled up to whole vectors.
    rigidity : (n_variants, n_charges)
        Which of the centres each of a variant's one or two charges has.
    sigma, weight : (n_skies, n_variants, n_charges, n_events)
        The width per axis in radians, and the charge's share of the flux.
    paired
        Whether an event's two images add up in one factor of a product, as they should. Else
        each has a factor of its own, which is faster, and the same where they do not overlap.
    """

    centres: Tensor
    rigidity: Tensor
    sigma: Tensor
    weight: Tensor
    paired: bool = False

    def flux(self, variant: Tensor, field: Tensor, sources: Tensor) -> Tensor:
        """Return the flux ``(n_skies, k, n_events)`` of `k` sources for each sky, as tensors."""
        sky = torch.arange(len(sources))[:, None]
        centres = self.centres[sky[..., None], self.rigidity[variant], field[..., None]]
        centres = centres[..., : self.sigma.shape[-1]]
        sharpness = 1 / (_SPAN * self.sigma[sky, variant] ** 2)
        root = 1 - sharpness * (1 - torch.einsum("skzin,ski->skzn", centres, sources))
        height = _HEIGHT * sharpness * self.weight[sky, variant]
        return (height * root.clamp(min=_LEAST_ROOT) ** _POWER).sum(dim=2)

    def total_flux(self, tiles: Tiles) -> Tensor:
        """Return the sum of the flux over events, ``(n_skies, n_variants, n_fields, n_sources)``.

        The tiles must be a `lattice`.
        """
        shape = *self.sigma.shape[:2], self.centres.shape[2], *tiles.members.shape
        return self._summed(tiles, None, torch.zeros(shape), linear=True)[1].flatten(-2)

    def log_product(self, tiles: Tiles, chosen: Tensor | None, amplitude: Tensor) -> Tensor:
        """Return the sum over events of ln(1 + amplitude flux).

        `amplitude` and the result have the shape ``(n_skies, n_variants, n_fields, n, 16)``.
        `chosen` says which `n` of the tiles these are; with None they are all.
        """
        spilt, product = self._summed(tiles, chosen, amplitude, linear=False)
        return product.log_().add_(spilt).sub_(np.log(_FIRST_PRODUCT))

    def claimed(self, sources: Tensor, amplitude: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Add up the images that a source ``(n_skies, n_fields, 3)`` claims, in the first variant.

        That variant has the first two rigidities. Returns the sums of claim times centre over
        variance for each pair of rigidities, ``(n_skies, n_fields, n_pairs, 3)``; of the claims;
        and of the claims over the variance.
        """
        n_skies, n_rigidities, n_fields = self.centres.shape[:3]
        self._check(sources.shape[:2] == amplitude.shape == (n_skies, n_fields), n_charges=2)
        out = torch.empty(n_skies, n_fields, n_rigidities // 2 + 1, 3)
        parts = self.centres, self.sigma[:, 0], self.weight[:, 0], sources, amplitude, out
        _claimed_moments(*(part.contiguous().numpy() for part in parts))
        return out[:, :, :-1], out[:, :, -1, 0], out[:, :, -1, 1]

    def _check(self, fits: bool, n_charges: int) -> None:
        n_skies, n_variants, _, n_events = self.sigma.shape
        n_rigidities, n_fields = self.centres.shape[1:3]
        wanted = (
            (n_skies, n_rigidities, n_fields, 3, n_events + -n_events % LANES),
            (n_skies, n_variants, n_charges, n_events),
            (n_variants, n_charges),
        )
        found = self.centres.shape, self.weight.shape, self.rigidity.shape
        if not (fits and found == wanted and _are_below(self.rigidity, n_rigidities)):
            raise InputError(
                f"The images or sources do not fit {n_skies} skies of {n_events} events."
            )

    def _summed(self, tiles: Tiles, chosen: Tensor | None, amplitude: Tensor, linear: bool) -> Any:
        shape = *self.sigma.shape[:2], self.centres.shape[2]
        chosen = torch.arange(len(tiles.members)).expand(*shape, -1) if chosen is None else chosen
        fits = amplitude.shape == (*chosen.shape, LANES) and chosen.shape[:-1] == shape
        self._check(fits and _are_below(chosen, len(tiles.members)), min(self.sigma.shape[2], 2))
        out = torch.zeros(2, *amplitude.shape)
        parts = self.centres, self.rigidity, self.sigma, self.weight, chosen, amplitude
        arrays, paired = (part.contiguous().numpy() for part in parts), self.paired and not linear
        _sum_tiles(*arrays, *tiles.layout, tiles.reach, paired, linear, *out.numpy())
        return out


def _are_below(indices: Tensor, size: int) -> bool:
    return bool(((indices >= 0) & (indices < size)).all())


@kernel
def _shape_bells(sigma: Any, weight: Any, reach: Any, radius: Any, out: Any) -> None:
    """Write the gain, offset and least useful value of a bell's eighth root, linear in cos."""
    gain, offset, limit = out[0], out[1], out[2]
    for at in range(len(sigma)):
        sharpness = np.float32(1 / _SPAN) / (sigma[at] * sigma[at])
        root = np.sqrt(np.sqrt(np.sqrt(np.float32(_HEIGHT) * sharpness * weight[at])))
        chord = reach * sigma[at] + radius
        gain[at], offset[at] = root * sharpness, root - root * sharpness
        limit[at] = root * sharpness * (np.float32(1) - np.float32(0.5) * chord * chord)


@inlined
def _bell(rows: Any, at: int, room: int, x: Any, y: Any, z: Any) -> Any:
    root = repeat(rows, at + _OFFSET * room) + repeat(rows, at) * x
    root = max(root + repeat(rows, at + room) * y + repeat(rows, at + 2 * room) * z, _LEAST_ROOT)
    root *= root
    root *= root
    return root * root


@inlined
def _margin(rows: Any, at: int, room: int, x: Any, y: Any, z: Any) -> Any:
    along = load(rows, at) * x + load(rows, at + room) * y + load(rows, at + 2 * room) * z
    return along - load(rows, at + _LIMIT * room)


@inlined
def _list_near(rows: Any, first: int, step: int, middle: Any, near: Any, count: int) -> int:
    """Append the places in `rows` of the images that reach a tile, or whose partner does."""
    room, index = rows.shape[2], load(_INDICES, 0) + first
    x, y, z = full(middle[0]), full(middle[1]), full(middle[2])
    for at in range(first, first + room, LANES):
        margin = _margin(rows, at, room, x, y, z)
        if step:
            margin = max(margin, _margin(rows, at + step, room, x, y, z))
        store(near, count, keep_less(0, margin, index))
        count += count_less(0, margin)
        index += LANES
    return count


@kernel
def _sum_tiles(
    centres: Any,
    rigidity: Any,
    sigma: Any,
    weight: Any,
    chosen: Any,
    amplitude: Any,
    points: Any,
    middles: Any,
    radius: float,
    reach: float,
    paired: bool,
    linear: bool,
    spilt: Any,
    out: Any,
) -> None:
    (n_skies, n_variants, n_charges, _), room = sigma.shape, centres.shape[4]
    # For each charge: the gain times the centre, the offset, and the limit.
    rows, shapes = np.zeros((2, _N_ROWS, room), np.float32), np.zeros((2, 3, room), np.float32)
    near, images = np.zeros(2 * room + LANES, np.float32), np.zeros(2 * room, np.uint32)
    second, flat, spilt, results = _N_ROWS * room, 0, spilt.ravel(), out.ravel()
    for sky in range(n_skies):
        for variant in range(n_variants):
            for charge in range(n_charges):
                own = sigma[sky, variant, charge], weight[sky, variant, charge]
                _shape_bells(*own, np.float32(reach), np.float32(radius), shapes[charge])
                for at in range(0, 2 * room, LANES):
                    values = load(shapes, (3 * charge + 1) * room + at)
                    store(rows, charge * second + _OFFSET * room + at, values)
            for field in range(centres.shape[2]):
                for charge in range(n_charges):
                    centre = centres[sky, rigidity[variant, charge], field]
                    for at in range(0, room, LANES):
                        gain = load(shapes, 3 * charge * room + at)
                        for row in at, at + room, at + 2 * room:
                            store(rows, charge * second + row, gain * load(centre, row))
                for tile in chosen[sky, variant, field]:
                    if paired:
                        count = _list_near(rows, 0, second, middles[tile], near, 0)
                    else:
                        count = 0
                        for charge in range(n_charges):
                            count = _list_near(rows, charge * second, 0, middles[tile], near, count)
                    for slot in range(count):
                        images[slot] = np.int32(near[slot])
                    at = 3 * LANES * tile
                    x, y = load(points, at), load(points, at + LANES)
                    z, size = load(points, at + 2 * LANES), load(amplitude, flat)
                    total = full(0 if linear else _FIRST_PRODUCT)
                    if linear:
                        for slot in range(count):
                            total += _bell(rows, images[slot], room, x, y, z)
                    slot = count if linear else 0
                    while slot < count:
                        while slot < count and not lanes_less(_LARGEST_PRODUCT, total):
                            flux = _bell(rows, images[slot], room, x, y, z)
                            if paired:
                                flux += _bell(rows, second + images[slot], room, x, y, z)
                            total += total * (size * flux)
                            slot += 1
                        if slot < count:
                            store(out, flat, total)
                            for at in range(flat, flat + LANES):
                                spilt[at] += np.log(results[at] / _FIRST_PRODUCT)
                            total = full(_FIRST_PRODUCT)
                    store(out, flat, total)
                    flat += LANES


@kernel_with(fastmath=True)
def _claimed_moments(
    centres: Any, sigma: Any, weight: Any, peaks: Any, amplitude: Any, out: Any
) -> None:
    (n_skies, _, n_events), n_fields = sigma.shape, centres.shape[2]
    odds, one = np.empty((2, n_events), np.float32), np.float32(1)
    for sky in range(n_skies):
        precision = one / (sigma[sky] * sigma[sky])
        for field in range(n_fields):
            (x, y, z), height = (
                peaks[sky, field],
                np.float32(_HEIGHT / _SPAN) * amplitude[sky, field],
            )
            for charge in range(2):
                c, w, p = centres[sky, charge, field], weight[sky, charge], precision[charge]
                for at in range(n_events):
                    far = one - c[0, at] * x - c[1, at] * y - c[2, at] * z
                    root = max(one - np.float32(1 / _SPAN) * p[at] * far, np.float32(_LEAST_ROOT))
                    root *= root
                    root *= root
                    odds[charge, at] = height * w[at] * p[at] * root * root
            count = total = np.float32(0)
            for at in range(n_events):
                scale = one / (one + odds[0, at] + odds[1, at])
                count += one - scale
                odds[0, at] *= scale * precision[0, at]
                odds[1, at] *= scale * precision[1, at]
                total += odds[0, at] + odds[1, at]
            out[sky, field, -1, 0], out[sky, field, -1, 1] = count, total
            for strength in range(out.shape[2] - 1):
                for axis in range(3):
                    first = centres[sky, 2 * strength, field, axis]
                    second, total = centres[sky, 2 * strength + 1, field, axis], np.float32(0)
                    for at in range(n_events):
                        total += odds[0, at] * first[at] + odds[1, at] * second[at]
                    out[sky, field, strength, axis] = total
