"""Choose the events to analyse, and refuse a list whose mistakes would look like a discovery."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from rayknit.errors import InputError
from rayknit.sky.inputs.event_list import EventList
from rayknit.sky.inputs.guards import coverage, repeats
from rayknit.sky.inputs.tables.positions import icrs_vectors
from rayknit.sky.physics.exposure import Exposure

MIN_EVENTS = 10
_STEPS_DEG = (1.5, 1, 0.5, 0.25, 0.2, 0.15, 0.1, 0.05, 1 / 60, 0.015, 0.01, 1 / 240, 0.001)
_FINEST_DEG = 1e-4
_MOST_SAMPLED = 100_000  # They tell the rounding of any longer list.


def select_events(
    events: EventList, exposure: Exposure, min_energy_eev: float, *, check_exposure: bool = True
) -> EventList:
    """Return the events at or above `min_energy_eev`, once they have passed the guards.

    Without `check_exposure` the declinations need not follow the exposure. That is for null
    skies scrambled in right ascension, which keep the list's own.

    Raises
    ------
    InputError
        If they are too few, if some are listed twice or lie outside the field of view, or if
        they cannot have come from `exposure`.
    """
    if not 0 < min_energy_eev < math.inf:
        raise InputError(f"--min-energy must be above zero, in EeV, not {min_energy_eev:g}.")
    selected = events[events.energy_eev >= min_energy_eev]
    if len(selected) < MIN_EVENTS:
        cure = ""
        if len(events) >= MIN_EVENTS:
            cure = (
                f" Its {len(events)} energies run from {events.energy_eev.min():.4g} to "
                f"{events.energy_eev.max():.4g} EeV. Lower --min-energy (in EeV), or give "
                "--energy-unit if the file has another unit."
            )
        raise InputError(
            f"{events.name} has too few events: {len(selected)} at or above {min_energy_eev:g} "
            f"EeV, where at least {MIN_EVENTS} are needed.{cure}"
        )
    unrounded, steps_deg = _unrounded(selected, 0)
    repeats.refuse_repeats(selected, steps_deg, exposure)
    repeats.refuse_twins(selected, unrounded)
    if check_exposure:
        coverage.refuse_wrong_declinations(selected, unrounded, exposure)
    coverage.refuse_gap_in_right_ascension(selected.name, unrounded)
    return selected


def refuse_wrong_exposure(events: EventList, exposure: Exposure, cure: str) -> None:
    """Check the declinations alone, as `select_events` does. `cure` is the option that skips it."""
    coverage.refuse_wrong_declinations(events, _unrounded(events, 0)[0], exposure, cure)


def refuse_overlap(lists: Sequence[EventList]) -> None:
    """Refuse lists that have events in common, as two releases of one observatory do."""
    spread = [(events, _unrounded(events, seed)[0]) for seed, events in enumerate(lists)]
    for shorter, longer in combinations(sorted(spread, key=lambda pair: len(pair[0])), 2):
        repeats.refuse_shared(*shorter, *longer)


def _unrounded(events: EventList, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread events over their rounding cells, so that an honest list passes however coarse.

    Returns their directions, and the cell's sides in degrees.
    """
    steps_deg = np.array([_rounding_step(angles) for angles in events.written_deg.T])
    jitter = np.random.default_rng(seed).uniform(-0.5, 0.5, events.written_deg.shape)
    return icrs_vectors(events.written_deg + jitter * steps_deg, events.frame), steps_deg


def _rounding_step(angles_deg: np.ndarray) -> float:
    """Return the coarsest step of which nearly all the angles are multiples."""
    angles_deg = angles_deg[:: math.ceil(len(angles_deg) / _MOST_SAMPLED)]
    for step in _STEPS_DEG:
        off_grid = np.abs(angles_deg / step - np.round(angles_deg / step)) > 1e-3
        if off_grid.mean() < 0.2:
            return step
    return _FINEST_DEG
