"""Maps of the sphere on the faces of a cube, where a look-up needs no trigonometry.

A map holds a value for each of `N_POINTS` points, which lie 2° apart or less.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayknit.core import simd, sphere
from rayknit.core.jit import inlined, kernel
from rayknit.core.simd import LANES
from rayknit.errors import InputError
from rayknit.sky.physics.galaxy.paths import Arrivals

_N_STEPS = 56
_ROW = _N_STEPS + 1
N_POINTS = 6 * _ROW**2


def _on_cube() -> Tensor:
    across = torch.linspace(-1, 1, _ROW)
    face = torch.cartesian_prod(torch.tensor([1.0, -1.0]), across, across)
    return torch.cat([face.roll(axis, dims=1) for axis in range(3)])


@cache
def points() -> Tensor:
    """Return the unit vectors of the points, ``(N_POINTS, 3)``."""
    return sphere.normalised(_on_cube())


@cache
def arrivals() -> Arrivals:
    """Return the points as ICRS arrival directions."""
    return Arrivals(points())


@cache
def areas() -> Tensor:
    """Return the share of the sphere that each point stands for, ``(N_POINTS,)``."""
    cube = _on_cube().double()
    area = cube.norm(dim=1) ** -3 * 0.5 ** (cube.abs() == 1).sum(dim=1)
    return area / area.sum()


@kernel
def _locate(vectors: np.ndarray) -> np.ndarray:
    cells, half = np.empty((len(vectors), 3), np.float32), np.float32(_N_STEPS / 2)
    for i in range(len(vectors)):
        x, y, z = abs(vectors[i, 0]), abs(vectors[i, 1]), abs(vectors[i, 2])
        # Without a branch, which would be mispredicted for every second event.
        axis = ((y > x) & (y >= z)) + 2 * ((z > x) & (z > y))
        face, scale = 2 * axis + (vectors[i, axis] < 0), half / abs(vectors[i, axis])
        down = vectors[i, (axis + 1) % 3] * scale + half
        along = vectors[i, (axis + 2) % 3] * scale + half
        row, column = min(int(down), _N_STEPS - 1), min(int(along), _N_STEPS - 1)
        cells[i, 0] = (face * _ROW + row) * _ROW + column
        cells[i, 1], cells[i, 2] = down - row, along - column
    return cells


def locate(directions: Tensor) -> Tensor:
    """Return the cells ``(..., 3)`` of unit vectors: a corner, and the place from there."""
    vectors = directions.float().reshape(-1, 3).contiguous()
    if not abs(float(vectors.square().sum()) / len(vectors) - 1) < 0.01:
        raise InputError("Directions must be unit vectors.")
    return torch.from_numpy(_locate(vectors.numpy())).reshape(directions.shape)


@inlined
def interpolated(maps: np.ndarray, layer: int, cells: np.ndarray, index: int) -> Any:
    """Return a vector with a layer of the maps ``(n_layers, N_POINTS, LANES)`` in one cell."""
    corner = min(max(int(cells[index, 0]), 0), N_POINTS - _ROW - 2)
    at, down, along = (layer * N_POINTS + corner) * LANES, cells[index, 1], cells[index, 2]
    upper, lower = simd.load(maps, at), simd.load(maps, at + _ROW * LANES)
    upper += (simd.load(maps, at + LANES) - upper) * along
    lower += (simd.load(maps, at + (_ROW + 1) * LANES) - lower) * along
    return upper + (lower - upper) * down


@kernel
def _look_up(maps: np.ndarray, layers: np.ndarray, cells: np.ndarray) -> np.ndarray:
    values = np.empty((len(cells), LANES), np.float32)
    for i in range(len(cells)):
        simd.store(values, i * LANES, interpolated(maps, layers[i], cells, i))
    return values


def look_up(maps: Tensor, layers: Tensor, directions: Tensor) -> Tensor:
    """Return the maps ``(n_layers, N_POINTS, LANES)`` at `directions` ``(n, 3)``, ``(n, LANES)``.

    `layers` is one layer, or that of each direction.
    """
    if maps.shape[1:] != (N_POINTS, LANES) or not 0 <= layers.min() <= layers.max() < len(maps):
        raise IndexError(f"Maps of the shape {maps.shape} do not hold these layers.")
    arrays = maps, layers.expand(len(directions)), locate(directions)
    return torch.from_numpy(_look_up(*(array.contiguous().numpy() for array in arrays)))


def on_sky(values: Tensor, directions: np.ndarray) -> np.ndarray:
    """Interpolate one map ``(N_POINTS,)`` at unit vectors ``(n, 3)``."""
    maps = values[None, :, None].expand(-1, -1, LANES)
    return look_up(maps, torch.tensor(0), torch.tensor(directions))[:, 0].double().numpy()
