"""Refuse a list that cannot have come from the named exposure, and let true sources pass.

A wrong exposure changes the declinations alike at every right ascension, or leaves a band of the
sky empty. A source adds events in one place. The checks look for the first kind only.
"""

import numpy as np
import torch
from scipy.stats import binom, chi2

from rayknit.errors import InputError
from rayknit.sky.inputs.event_list import EventList
from rayknit.sky.physics.exposure import Exposure

# Rounding, and precession since the event, move it this far beyond the edge of the field of view.
_EDGE_TOLERANCE_DEG = 0.6
# The chance below which declinations count as wrong; a departure in a part of the sky, or in right
# ascension, as seen; a part of the sky as too full; and a gap as empty.
_MISMATCH, _EVIDENCE, _EXCESS, _EMPTY = 1e-4, 1e-3, 5e-3, 1e-6
# A gap of less than this share of the sky is never refused.
_WIDE_GAP = 0.1
# The radii of what may be a source: at a pole, and elsewhere.
_POLAR_CAPS_DEG, _SOURCE_CAP_DEG = (30, 60), 30
_DEC_GRID = np.radians(np.linspace(-90, 90, 3601))


def refuse_wrong_declinations(
    events: EventList, directions: np.ndarray, exposure: Exposure, cure: str = "--null scrambled"
) -> None:
    """Refuse events outside the field of view, and a list that fills it in the wrong way.

    `cure` is the option with which the analysis needs no exposure.
    """
    density = exposure.density_at(torch.from_numpy(np.sin(_DEC_GRID))).numpy()
    _refuse_unseen(events, exposure.name, _DEC_GRID[density > 0])

    dec = np.arcsin(directions[:, 2].clip(-1, 1))
    cumulative = np.cumsum(density * np.cos(_DEC_GRID))
    cumulative /= cumulative[-1]
    # Isotropy is uniform in the unit square of `turn` and `share`.
    turn, share = _turns(directions), np.interp(dec, _DEC_GRID, cumulative)
    start, end = _widest_gap(share)
    if _is_empty(end - start, directions) or _departs_in_declination(turn, share, cumulative):
        raise _mismatch(events.name, exposure.name, dec, cumulative, cure)


def refuse_gap_in_right_ascension(name: str, directions: np.ndarray) -> None:
    """Refuse a list that leaves out a range of right ascensions, as no observatory does."""
    turn = _turns(directions)
    # Turned so that the one gap that wraps around lies at the end.
    start, end = _widest_gap(turn - turn.min())
    if _is_empty(end - start, directions):
        low, high = 360 * ((np.array([start, end]) + turn.min()) % 1)
        raise InputError(
            f"{name} has no event between right ascensions {low:.0f}° and {high:.0f}°, "
            f"where {(end - start) * len(turn):.0f} are expected. Is the list cut short or only "
            "a region of the sky, or is the column another one or in another unit?"
        )


def _turns(directions: np.ndarray) -> np.ndarray:
    return np.arctan2(directions[:, 1], directions[:, 0]) / (2 * np.pi) % 1


def _refuse_unseen(events: EventList, observatory: str, seen: np.ndarray) -> None:
    dec = np.arcsin(events.directions[:, 2].clip(-1, 1))
    above = np.searchsorted(seen, dec).clip(1, len(seen) - 1)
    distance = np.minimum(np.abs(seen[above] - dec), np.abs(seen[above - 1] - dec))
    low, high = np.degrees(seen[[0, -1]])
    events.source.refuse_rows(
        distance > np.radians(_EDGE_TOLERANCE_DEG),
        f"outside the field of view of '{observatory}' (declinations {low:.0f}° to {high:.0f}°). "
        "Check --observatory, and that Galactic columns are not called ra and dec.",
    )


def _count_diffuse(directions: np.ndarray) -> int:
    """Count the events outside the three fullest caps, which may be sources."""
    rest = directions[:: 1 + len(directions) // 2000]
    n_sampled = len(rest)
    for _ in range(3):
        if len(rest):
            inside = rest @ rest.T > np.cos(np.radians(_SOURCE_CAP_DEG))
            rest = rest[~inside[inside.sum(axis=1).argmax()]]
    return len(directions) * len(rest) // n_sampled


def _widest_gap(values: np.ndarray) -> tuple[float, float]:
    edges = np.concatenate([[0], np.sort(values), [1]])
    widest = np.diff(edges).argmax()
    return edges[widest], edges[widest + 1]


def _is_empty(width: float, directions: np.ndarray) -> bool:
    """Tell whether a gap is too wide for the background alone to have left."""
    n_diffuse = _count_diffuse(directions) if width > _WIDE_GAP else 0
    return (n_diffuse + 1) * (1 - width) ** n_diffuse < _EMPTY


def _departs_in_declination(turn: np.ndarray, share: np.ndarray, cumulative: np.ndarray) -> bool:
    """Tell whether the declinations are wrong in a way that no source explains.

    A source fills one quarter of the right ascensions or, at a pole, one cap, and leaves the
    rest of the sky in order.
    """
    if not _departs_at_every_hour(turn, share, _MISMATCH):
        return False
    edges = np.radians(90 - np.array(_POLAR_CAPS_DEG))
    rests = [(turn, 1.0, share - low, 1 - low) for low in np.interp(-edges, _DEC_GRID, cumulative)]
    rests += [(turn, 1.0, share, high) for high in np.interp(edges, _DEC_GRID, cumulative)]
    rests += [((turn + start) % 1, 0.75, share, 1.0) for start in np.arange(12) / 12]
    for x, width, y, height in rests:
        kept = (x <= width) & (y >= 0) & (y <= height)
        has_excess = height > 0 and binom.cdf(kept.sum(), len(x), width * height) < _EXCESS
        if has_excess and not _departs_at_every_hour(x[kept] / width, y[kept] / height, _EVIDENCE):
            return False
    return True


def _departs_at_every_hour(turn: np.ndarray, share: np.ndarray, level: float) -> bool:
    """Split the likelihood ratio against isotropy into its part in declination and the rest."""
    n_events = len(share)
    n_bins = int(np.clip(np.sqrt(n_events / 4), 2, 8))
    counts = np.histogram2d(share, turn, n_bins, [[0, 1], [0, 1]])[0]
    bands = counts.sum(axis=1, keepdims=True)
    in_dec, dec_freedom = _g_statistic(bands, n_events / n_bins), n_bins - 1
    in_ra, ra_freedom = _g_statistic(counts, bands / n_bins), n_bins * (n_bins - 1)

    # An empty end of the field of view says more than the bins do, above all in a short list.
    empty_end = max(share.min(initial=1), 1 - share.max(initial=0))
    p_dec = 2 * min(chi2.sf(in_dec, dec_freedom), 2 * (1 - empty_end) ** n_events)
    is_localised = (
        chi2.sf(in_ra, ra_freedom) < _EVIDENCE and in_ra - ra_freedom > (in_dec - dec_freedom) / 4
    )
    return p_dec < level and not is_localised


def _g_statistic(counts: np.ndarray, expected: np.ndarray | float) -> float:
    filled = counts > 0
    expected = np.broadcast_to(expected, counts.shape)
    return 2 * np.sum(counts[filled] * np.log(counts[filled] / expected[filled]))


def _mismatch(
    name: str, observatory: str, dec: np.ndarray, cumulative: np.ndarray, cure: str
) -> InputError:
    """Describe the mismatch at the declination where it is largest."""
    n_south = np.searchsorted(np.sort(dec), _DEC_GRID[::20])
    expected = len(dec) * cumulative[::20]
    spread = np.sqrt(expected * (1 - cumulative[::20]) + 1)
    worst = (np.abs(n_south - expected) / spread).argmax()
    side, found, wanted = "south", n_south[worst], expected[worst]
    if wanted > len(dec) / 2:
        side, found, wanted = "north", len(dec) - found, len(dec) - wanted
    return InputError(
        f"{name} cannot have come from the exposure '{observatory}': {found} of its "
        f"{len(dec)} events lie {side} of declination {worst - 90}°, where {wanted:.0f} are "
        "expected, and no source explains that. Name the observatory that recorded it with "
        f"--observatory, or give {cure} if its exposure is not known."
    )
