"""Refuse events that are listed twice, which would count as doublets.

Rounded positions also coincide by chance: about 70 times among 20,000 events given to 0.1°. So
each check compares the repeats with the number that chance gives.
"""

import math
from functools import cache

import numpy as np
import torch
from scipy.spatial import KDTree
from scipy.stats import poisson

from rayknit.errors import InputError
from rayknit.sky.inputs.event_list import EventList
from rayknit.sky.physics.exposure import Exposure

# One repeat is refused where chance gives fewer than this many,
_RARE = 0.005
# and more are refused where chance gives as many with a probability below this.
_UNLIKELY = 1e-4
# The half-sides of the squares in which a list's own clustering is measured.
_CLUSTER_DEG = (0.1, 0.3, 1.0, 2.0)
# Twins lie this close, and this many times closer than any third event.
_TWIN_DEG, _TWIN_ISOLATION = 0.5, 4
_MIN_TWINS, _UNLIKELY_TWINS = 5, 1e-6
_MOST_TRIED_FOR_TWINS = 200_000  # Of a longer list, an even sample.


def refuse_repeats(events: EventList, steps_deg: np.ndarray, exposure: Exposure) -> None:
    """Refuse repeated rows, and more pairs in one rounding cell than chance explains."""
    cells = np.round(events.written_deg / steps_deg)
    same_place, place = _repeats(cells @ [2 * np.abs(cells[:, 1]).max() + 1, 1])
    if not len(same_place):
        return
    _, energy, counts = np.unique(events.energy_eev, return_inverse=True, return_counts=True)
    same_energy, _ = _repeats(place * len(counts) + energy)
    _refuse_identical_rows(events, same_energy)
    equal_share = (counts * (counts - 1)).sum() / (len(events) * (len(events) - 1))
    isotropic = _chance_in_isotropy(events, exposure, steps_deg)
    clustered = cache(lambda: max(isotropic, _chance_in_clusters(cells, steps_deg)))
    for pairs, share, what in (
        (same_energy, equal_share, "the same position and energy"),
        (same_place, 1, "the same position"),
    ):
        if _is_excess(pairs, share * isotropic) and _is_excess(pairs, share * clustered()):
            raise _listed_twice(events, pairs, what, share * clustered())


def _repeats(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each key that repeats an earlier one with the first of them, ``(n_repeats, 2)``.

    Also returns each key's rank among the distinct ones.
    """
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    pairs = np.column_stack([first[group], np.arange(len(keys))])
    return pairs[pairs[:, 0] != pairs[:, 1]], group


def _refuse_identical_rows(events: EventList, pairs: np.ndarray) -> None:
    """Refuse rows that also agree in a column, such as a time, that tells all others apart."""
    if not len(pairs):
        return
    others = np.delete(np.arange(len(events)), pairs[:, 1])
    for heading in events.table.colnames:
        column = np.asarray(events.table[heading])
        is_label = column.ndim == 1 and column.dtype.kind in "iuUS"
        if is_label and len(np.unique(column[others])) == len(others):
            agreeing = pairs[column[pairs[:, 0]] == column[pairs[:, 1]]]
            if len(agreeing):
                raise _listed_twice(events, agreeing, f"the same position, energy and {heading}")


def _chance_in_isotropy(events: EventList, exposure: Exposure, steps_deg: np.ndarray) -> float:
    """Return how many pairs share a rounding cell by chance."""
    lon_step, lat_step = np.radians(steps_deg)
    area = lon_step * lat_step * np.cos(np.radians(events.written_deg[:, 1])).clip(lat_step / 8)
    density = exposure.density(torch.from_numpy(events.directions)).numpy()
    return (len(events) - 1) / 2 * np.sum(density * area)


def _chance_in_clusters(cells: np.ndarray, steps_deg: np.ndarray) -> float:
    """Return the same in a true cluster, which also fills squares of several sizes around."""
    estimates, cell_deg = [0.0], steps_deg.max()
    half_sides = cell_deg * np.maximum(np.round(np.array(_CLUSTER_DEG) / cell_deg), 1) * 1.001
    tree = KDTree(cells * steps_deg)
    coincident, *within = tree.count_neighbors(tree, [0, *half_sides], p=np.inf)
    for half_side, n_ordered in zip(half_sides, within, strict=True):
        n_pairs = (n_ordered - coincident) / 2
        n_cells = np.prod(2 * np.floor(half_side / steps_deg) + 1) - 1
        if n_pairs > 4:
            estimates.append((n_pairs + 2 * np.sqrt(n_pairs)) / n_cells)
    return max(estimates)


def _is_excess(pairs: np.ndarray, by_chance: float) -> bool:
    is_unlikely = by_chance < _RARE or poisson.sf(len(pairs) - 1, by_chance) < _UNLIKELY
    return bool(len(pairs) and is_unlikely)


def refuse_twins(events: EventList, directions: np.ndarray) -> None:
    """Refuse an excess of very close, lone pairs: one event in two reconstructions.

    Given its second neighbour, an event's first is spread evenly over the disc inside it, at any
    density. A true source therefore makes no such excess. Chance is known for events, not for
    pairs, of which only one end may be lone, so each event counts as half a pair.
    """
    tree = KDTree(directions, balanced_tree=False)
    tried = tree.indices[:: math.ceil(len(directions) / _MOST_TRIED_FOR_TWINS)]
    distance, neighbour = tree.query(directions[tried], k=3)
    is_twin, n_by_chance = _twins(*distance.T[1:])
    n_pairs, by_chance = math.ceil(is_twin.sum() / 2), n_by_chance / 2
    if n_pairs >= _MIN_TWINS and poisson.sf(n_pairs - 1, by_chance) < _UNLIKELY_TWINS:
        pairs = np.unique(np.sort(neighbour[is_twin, :2]), axis=0)
        raise _listed_twice(
            events, pairs, f"positions within {_TWIN_DEG}° and no third event near", by_chance
        )


def refuse_shared(
    events: EventList, directions: np.ndarray, others: EventList, other_directions: np.ndarray
) -> None:
    """Refuse an excess of events that have a twin in another list."""
    is_twin, by_chance = _twins(*KDTree(other_directions).query(directions, k=2)[0].T)
    if poisson.sf(is_twin.sum() - 1, by_chance) < _UNLIKELY_TWINS:
        raise InputError(
            f"{events.name} and {others.name} hold the same events: {is_twin.sum()} of the first "
            f"have a twin within {_TWIN_DEG}° in the second, where chance gives {by_chance:.2g} "
            f"({events.source.where(np.flatnonzero(is_twin))}). Duplicates make false doublets: "
            "give each event in one list only."
        )


def _twins(nearest: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, float]:
    """Mark the events whose nearest neighbour is a twin, and say how many chance gives."""
    close = np.minimum(np.radians(_TWIN_DEG), second / _TWIN_ISOLATION)
    return nearest < close, float(np.sum((close / second) ** 2))


def _listed_twice(
    events: EventList, pairs: np.ndarray, what: str, by_chance: float | None = None
) -> InputError:
    chance = "" if by_chance is None else f", where chance gives {by_chance:.2g}"
    count = "1 pair has" if len(pairs) == 1 else f"{len(pairs)} pairs have"
    return InputError(
        f"{events.name}, {events.source.where(pairs)}: events are listed twice. {count} "
        f"{what}{chance}. Duplicates make false doublets: keep one row for each event."
    )
