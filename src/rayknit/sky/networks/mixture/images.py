"""Where the events of many skies lead back to, under all fields at once.

It interpolates the table of `paths.Arrivals` in direction, at the nodes of rigidity. Here the
fields lie side by side in bytes, so that an event costs a few cache lines.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from astropy_healpix import xyz_to_healpix
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.jit import kernel
from rayknit.core.simd import LANES, full, interleaved, load, load_bytes, square_root, store
from rayknit.errors import InputError
from rayknit.sky.networks.streaks import padded
from rayknit.sky.physics.galaxy import maps, paths
from rayknit.sky.physics.galaxy.fields import FIELDS

# The pixels and weights of the interpolation are those of the nearest cell of 1° by 1°.
_N_ROWS = 180
_PER_UNIT = 63  # A step between two unit vectors is at most 2 long.
_NODE_BYTES, _LEAST_SQUARE = 2 * LANES, 1e-12


@cache
def _cells() -> tuple[np.ndarray, np.ndarray, Tensor]:
    """Return each cell's four pixels, their weights, and T."""
    middles = (torch.arange(2 * _N_ROWS, dtype=torch.float64) + 0.5) * math.pi / _N_ROWS
    dec, ra = torch.cartesian_prod(middles[:_N_ROWS] - math.pi / 2, middles - math.pi).T
    centres = sphere.unit_vectors(ra, dec)
    arrivals = paths.Arrivals(centres)
    pixels = xyz_to_healpix(*sphere.icrs_to_galactic(centres).numpy().T, maps.NSIDE, order="ring")
    return (
        arrivals.pixels.T.int().contiguous().numpy(),
        (arrivals.weights.view(4, -1).T / _PER_UNIT).contiguous().numpy(),
        torch.tensor(maps.straight_line_map().turbulent[pixels]),
    )


@cache
def _steps() -> np.ndarray:
    """Return the steps from arrival to source, ``(n_pixels, n_nodes, 32)``: three for a field."""
    steps = torch.cat([paths.table(field)[..., :3] for field in FIELDS], dim=-1).transpose(0, 1)
    steps = torch.nn.functional.pad(steps, (0, _NODE_BYTES - steps.shape[-1]))
    return (steps * _PER_UNIT).round().char().contiguous().numpy()


def _cell_of(directions: Tensor) -> Tensor:
    x, y, z = directions.movedim(-1, 0).contiguous()
    row = (z.clamp(-1, 1).asin() / math.pi + 0.5) * _N_ROWS
    column = (torch.atan2(y, x) / math.pi + 1) * _N_ROWS
    return row.long().clamp(0, _N_ROWS - 1) * 2 * _N_ROWS + column.long().clamp(0, 2 * _N_ROWS - 1)


def turbulence(directions: Tensor) -> Tensor:
    """Return JF12's T in rad EV at ICRS arrival directions, as `lead_back` does."""
    return _cells()[2].take(_cell_of(directions))


def lead_back(directions: Tensor, nodes: Tensor, fields: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Return where events lead back to, and JF12's T in rad EV at their arrival directions.

    Parameters
    ----------
    directions : (n_skies, n_events, 3)
    nodes : (n_skies, n_rigidities, n_events)
        Indices of the table's rigidities.

    Returns
    -------
    centres : (n_skies, n_rigidities, n_fields, 3, n_padded)
        The last axis is filled up to whole vectors.
    turbulent : (n_skies, n_events)
    """
    (n_skies, n_rigidities, n_events), cells = nodes.shape, _cell_of(directions)
    if directions.shape != (n_skies, n_events, 3):
        raise InputError(f"The directions do not fit {n_skies} skies of {n_events} events.")
    pixels, weights, turbulent = _cells()
    rows, nodes = padded(directions.mT), nodes.clamp(0, paths.N_NODES - 1)
    centres = torch.empty(n_skies, n_rigidities, len(fields), *rows.shape[1:])
    columns = np.array([3 * list(FIELDS).index(field) for field in fields])
    arrays = (part.contiguous().numpy() for part in (cells, nodes, centres))
    _interpolate(_steps(), pixels, weights, columns, rows, *arrays)
    return centres, turbulent.take(cells)


@kernel
def _interpolate(
    steps: Any,
    pixels: Any,
    weights: Any,
    columns: Any,
    directions: Any,
    cells: Any,
    nodes: Any,
    out: Any,
) -> None:
    (n_skies, n_rigidities, n_events), n_nodes = nodes.shape, steps.shape[1]
    room, size = out.shape[4], LANES * _NODE_BYTES
    found = np.zeros((room + LANES) * _NODE_BYTES, np.float32)
    for sky in range(n_skies):
        for rigidity in range(n_rigidities):
            for event in range(n_events):
                cell, node = cells[sky, event], nodes[sky, rigidity, event]
                low = high = full(0)
                for corner in range(4):
                    at = (pixels[cell, corner] * n_nodes + node) * _NODE_BYTES
                    low += load_bytes(steps, at) * weights[cell, corner]
                    high += load_bytes(steps, at + LANES) * weights[cell, corner]
                store(found, event * _NODE_BYTES, low)
                store(found, event * _NODE_BYTES + LANES, high)
            spare = room * _NODE_BYTES
            for block in range(0, spare, size):
                # Four perfect shuffles turn a row for each event into a lane for each event.
                for source, to in (block, spare), (spare, block), (block, spare), (spare, block):
                    for at in range(0, size // 2, LANES):
                        pair = load(found, source + at), load(found, source + size // 2 + at)
                        low, high = interleaved(*pair)
                        store(found, to + 2 * at, low)
                        store(found, to + 2 * at + LANES, high)
            own = directions[sky]
            for field in range(len(columns)):
                centres = out[sky, rigidity, field]
                for start in range(0, room, LANES):
                    at = start * _NODE_BYTES + columns[field] * LANES
                    x = load(own, start) + load(found, at)
                    y = load(own, room + start) + load(found, at + LANES)
                    z = load(own, 2 * room + start) + load(found, at + 2 * LANES)
                    scale = 1 / square_root(x * x + y * y + z * z + _LEAST_SQUARE)
                    store(centres, start, x * scale)
                    store(centres, room + start, y * scale)
                    store(centres, 2 * room + start, z * scale)
