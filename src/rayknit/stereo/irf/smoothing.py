"""How much independent simulation stands behind each bin, and what sparse bins get instead.

A grid is given by keywords: the name of each column with its edges, first energy, then offset.
"""

from collections.abc import Iterator

import astropy.units as u
import numpy as np
from astropy.table import QTable
from pyirf.binning import bin_center
from scipy import sparse
from scipy.sparse.linalg import spsolve

# The prior of a rate's logarithm is a random walk over decades of energy and degrees of offset.
# These are its steps, of the size seen in the areas of the Geant4 sample: of the slope against
# energy, of the value against energy, of the value against offset, and of that against energy.
_BEND, _SLOPE, _OFFSET, _TWIST = 1.0, 3.0, 0.5, 0.2
# An acceptance is level on the axis, so its steps grow with the offset. Those above are for this.
_TYPICAL_OFFSET_DEG = 2.0
_MAX_STEPS, _CONVERGED = 200, 1e-6


def _cells(events: QTable, grid: dict[str, u.Quantity]) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return each event's flat index in the grid, or -1, and the grid's shape."""
    shape = tuple(len(bins) - 1 for bins in grid.values())
    index = np.array([np.searchsorted(b, events[name], "right") - 1 for name, b in grid.items()])
    inside = ((index >= 0) & (index < np.array(shape)[:, None])).all(axis=0)
    return np.where(inside, np.ravel_multi_index(tuple(index), shape, "clip"), -1), shape


def independent_showers(events: QTable, **grid: u.Quantity) -> np.ndarray:
    """Return the effective number of showers in each bin.

    That is ``(sum w)² / sum w²`` over showers, where w sums the ``weight`` of a shower's
    events in the bin. One over its root is the relative error of the bin's content.
    """
    cell, shape = _cells(events, grid)
    size, inside = int(np.prod(shape)), cell >= 0
    shower = np.unique(events["shower"][inside], return_inverse=True)[1]
    cells, member = np.unique(shower * size + cell[inside], return_inverse=True)
    weight = np.bincount(member, events["weight"][inside])
    total, squares = (np.bincount(cells % size, w, minlength=size) for w in (weight, weight**2))
    # Rounded, so that n showers of equal weight count as n and not as slightly fewer.
    return (total**2 / np.where(squares > 0, squares, 1)).round(6).reshape(shape)


def smooth_counts(
    events: QTable, exposure: np.ndarray, enough: int, roughness: float = 1.0, **grid: u.Quantity
) -> np.ndarray:
    """Return the summed ``weight`` in each bin, or a smooth fit where showers are not `enough`.

    The fit is a Poisson regression of the logarithm of weight over `exposure`, with a penalty on
    differences between neighbouring bins (Whittaker's method). It is positive everywhere, and has
    the events' total, so it adds no bias to an integral. Below the median energy the penalty
    falls off, since rates rise steeply at the threshold.
    """
    (energy_name, energy), (_, offset) = grid.items()
    cell, shape = _cells(events, grid)
    counts = np.bincount(cell + 1, events["weight"], exposure.size + 1)[1:]
    x, by_energy = bin_center(np.log10(energy.value)), counts.reshape(shape).sum(axis=1)
    showers = independent_showers(events, **{energy_name: energy})
    filled = showers > 0
    # Showers are what is Poisson-distributed, and their weight follows a power of the energy.
    weights = np.log(by_energy[filled] / showers[filled])
    power = np.polyfit(x[filled], weights, int(filled.sum() > 2), w=np.sqrt(showers[filled]))
    per_shower = np.exp(np.polyval(power, x.clip(*x[filled][[0, -1]]))).repeat(shape[1])

    step, between = np.diff(x), bin_center(x)
    freedom = roughness * (1 + np.median(events[energy_name]).to_value(energy.unit) / 10**between)
    slope = np.diff(np.eye(shape[0]), axis=0) / step[:, None]
    bend = np.diff(slope, axis=0) / (np.sqrt(np.diff(between)) * bin_center(freedom))[:, None]
    slope *= (np.sqrt(step) / freedom)[:, None]
    ring = np.eye(shape[1]) / np.sqrt(shape[1])
    stride = np.sqrt(np.diff(bin_center(offset.value))) * offset[1:-1].value / _TYPICAL_OFFSET_DEG
    across = np.diff(np.eye(shape[1]), axis=0) / stride[:, None]
    level = np.eye(shape[0]) / (np.sqrt(shape[0]) * roughness * np.append(freedom, 1))[:, None]
    terms = [(bend / _BEND, ring), (slope / _SLOPE, ring)]
    terms += [(level / _OFFSET, across), (slope / _TWIST, across)]
    penalty = sum(sparse.kron(a.T @ a, b.T @ b, "csc") for a, b in terms)

    seen = counts / per_shower
    start, logs = exposure.ravel() / per_shower * counts.sum() / exposure.sum(), np.zeros(len(seen))
    for _ in range(_MAX_STEPS):
        fit = start * np.exp(logs)
        change = spsolve(penalty + sparse.diags(fit), seen - fit - penalty @ logs)
        # Newton's step overshoots where the exponential must grow by much.
        logs += change / max(1, change.max())
        if abs(change).max() < _CONVERGED:
            break
    fit = (per_shower * fit).clip(min=counts.sum() * np.finfo(float).eps)
    fit *= counts.sum() / fit.sum()
    is_sparse = independent_showers(events, **grid).ravel() < enough
    return np.where(is_sparse, fit, counts).reshape(shape)


def pooled(
    events: QTable, values: np.ndarray, enough: int, **grid: u.Quantity
) -> Iterator[np.ndarray]:
    """Yield for each bin a sample of `values`, ``(n_events, k)``, from at least `enough` events.

    A bin takes the events of its nearest bins, where a degree counts as much as a factor of two
    in energy. Each value is moved to the bin's centre along the pool's linear trend, so that
    borrowing from one side adds no bias. The trend is not followed beyond the pool.
    """
    (energy_name, energy), (offset_name, offset) = grid.items()
    cell, shape = _cells(events, grid)
    sizes = np.bincount(cell + 1, minlength=np.prod(shape) + 1)
    members = np.split(np.argsort(cell), sizes.cumsum())[1:]
    places = np.c_[np.log2(events[energy_name].to_value(energy.unit)), events[offset_name].value]
    axes = bin_center(np.log2(energy.value)), bin_center(offset.value)
    centres = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
    for centre in centres:
        nearest = np.argsort(np.linalg.norm(centres - centre, axis=1), kind="stable")
        last = np.searchsorted(sizes[1:][nearest].cumsum(), enough)
        rows = np.concatenate([members[index] for index in nearest[: last + 1]])
        pool = places[rows]
        trend = np.linalg.lstsq(pool - pool.mean(axis=0), values[rows], rcond=1e-6)[0]
        yield values[rows] + (centre.clip(pool.min(axis=0), pool.max(axis=0)) - pool) @ trend
