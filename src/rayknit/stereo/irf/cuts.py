"""Event types, and the gammaness and direction cuts that give the best sensitivity.

Cuts are a table with a row for each bin of reconstructed energy, and `passing` applies them.
"""

import operator
from collections.abc import Callable, Mapping

import astropy.units as u
import numpy as np
from astropy.table import QTable
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from rayknit.stereo.irf.flux_sensitivity import detectable_flux, in_ring, on_and_off
from rayknit.stereo.irf.irf_settings import USUAL_EFFICIENCY, IrfSettings
from rayknit.stereo.irf.smoothing import independent_showers

#: A map of values onto the line on which they are averaged, and its inverse.
Scale = tuple[Callable[[np.ndarray], np.ndarray], Callable[[np.ndarray], np.ndarray]]

_GAMMANESS_EFFICIENCIES = np.arange(2, 20) / 20
_DIRECTION_EFFICIENCIES = np.arange(5, 10) / 10
_RADIUS_LIMITS = u.Quantity([0.02, 0.5], u.deg)
# Chance in the optimum would put steps into the responses, which no interpolation follows.
_SMOOTHING_DECADES = 0.2
# A cut from so many events has its efficiency to about 0.05.
_EVENTS_PER_CUT = 100
# Over `_SMOOTHING_DECADES`, a cut bends by as much as chance moves one from so many showers, and
# it changes by as much as one from so few.
_BEND_SHOWERS, _SLOPE_SHOWERS = 100, 3
# The most by which smoothing may change the share that a cut keeps.
_SLACK = 0.15
_TINY = 1e-9
_ANGLE_SCALE: Scale = (lambda angle: np.log(angle.clip(_TINY)), np.exp)
_ANY_ERROR = u.Quantity([0, 180], u.deg)
# By a column of the cuts: the events' column, and how it must compare.
_RULES = {
    "direction_error_low": ("direction_error", operator.ge),
    "direction_error_high": ("direction_error", operator.lt),
    "gh_cut": ("gh_score", operator.ge),
    "theta_cut": ("theta", operator.le),
}


def passing(events: QTable, cuts: Mapping[str, np.ndarray], direction: bool = False) -> np.ndarray:
    """Mark the events that pass those cuts that are given; ``theta_cut`` only with `direction`."""
    row = np.searchsorted(cuts["reco_energy_low"], events["reco_energy"], "right") - 1
    passed = (row >= 0) & (events["reco_energy"] < cuts["reco_energy_high"][-1])
    for name in (_RULES.keys() - ([] if direction else ["theta_cut"])) & set(cuts.keys()):
        column, keep = _RULES[name]
        # A single event type needs no predicted error.
        limits = cuts[name]
        if column != "direction_error" or ((limits > 0) & (limits < _ANY_ERROR[1])).any():
            passed &= keep(events[column], limits[row])
    return passed


def score_scale(scores: np.ndarray) -> Scale:
    """Return the logit and its inverse for scores that are probabilities, and else no change."""
    if scores.min() < 0 or scores.max() > 1:
        return np.asarray, np.asarray
    return lambda score: logit(score.clip(_TINY, 1 - _TINY)), expit


def event_types(gammas: QTable, bins: u.Quantity, n_types: int) -> list[dict[str, u.Quantity]]:
    """Return the cuts on the predicted direction error that give each type an equal share."""
    # With so little slack, two limits cannot cross.
    shares, slack = np.arange(1, n_types) / n_types, 2 * _SLACK / n_types
    inner = [_steady(gammas, "direction_error", bins, share, slack) for share in shares]
    least, most = _ANY_ERROR[:, None] * np.ones(len(bins) - 1)
    return [
        _rows(bins, direction_error_low=low, direction_error_high=high)
        for low, high in zip([least, *inner], [*inner, most], strict=True)
    ]


def cuts_keeping(signal: QTable, bins: u.Quantity, efficiencies: np.ndarray) -> QTable:
    """Return the cuts with these efficiencies, (2, n_bins): of gammaness, and then of direction."""
    kept, contained = efficiencies
    signal = signal["reco_energy", "gh_score", "theta", "weight", "shower"]
    cuts = _rows(bins, gh_cut=_steady(signal, "gh_score", bins, 1 - kept))
    # Keeping all means no cut, and not the lowest score that happened to be simulated.
    cuts["gh_cut"][kept == 1] = min(0, signal["gh_score"].min())
    radius = _steady(signal[passing(signal, cuts)], "theta", bins, contained)
    cuts |= {"theta_cut": radius.clip(*_RADIUS_LIMITS)}
    return QTable(cuts | {"gh_efficiency": kept, "theta_efficiency": contained})


def best_efficiencies(
    signal: QTable, background: QTable, bins: u.Quantity, ring: u.Quantity, settings: IrfSettings
) -> tuple[np.ndarray, np.ndarray]:
    """Scan both efficiencies in each bin of reconstructed energy, and smooth the best ones.

    A cut is eligible only if enough background showers pass it: one that happens to leave none
    would always win. Each bin's status is returned too: ``optimised``; ``limited`` where the next
    harder cut was not eligible; or ``fixed`` where none was, and the efficiencies start from 70%.
    """
    signal = signal["reco_energy", "gh_score", "theta", "weight"][np.argsort(signal["reco_energy"])]
    background = in_ring(background, ring)
    background = background["reco_energy", "gh_score", "reco_source_fov_offset", "weight", "shower"]
    given = settings.direction_efficiency
    contained = np.array([given]) if given else _DIRECTION_EFFICIENCIES

    shape = len(_GAMMANESS_EFFICIENCIES), len(contained), len(bins) - 1
    flux, eligible = np.full(shape, np.inf), np.empty(shape[::2], bool)
    for i, efficiency in enumerate(_GAMMANESS_EFFICIENCIES):
        cuts = _rows(bins, gh_cut=_quantiles(signal, "gh_score", bins, 1 - efficiency))
        gammas, others = (events[passing(events, cuts)] for events in (signal, background))
        eligible[i] = independent_showers(others, reco_energy=bins) >= settings.min_showers
        if not eligible[i].any():
            continue
        radii = _quantiles(gammas, "theta", bins, contained[:, None]).clip(*_RADIUS_LIMITS)
        for j, radius in enumerate(radii):
            near = gammas[passing(gammas, _rows(bins, theta_cut=radius), direction=True)]
            n_signal, n_off = on_and_off(near, others, bins, radius, ring, settings.alpha)
            found = detectable_flux(n_signal, np.where(eligible[i], n_off, np.nan), settings.alpha)
            flux[i, j] = np.where(np.isnan(found), np.inf, found)

    i, j = np.unravel_index(flux.reshape(-1, shape[2]).argmin(axis=0), shape[:2])
    fixed, limited = np.isinf(flux).all(axis=(0, 1)), ~eligible[(i - 1).clip(0), range(shape[2])]
    usual = [[USUAL_EFFICIENCY], [given or USUAL_EFFICIENCY]]
    best = np.where(fixed, usual, [_GAMMANESS_EFFICIENCIES[i], contained[j]])
    status = np.select([fixed, limited], ["fixed", "limited"], "optimised")
    return gaussian_filter1d(best, _smoothing_bins(bins), mode="nearest"), status


def _smoothing_bins(bins: u.Quantity) -> float:
    return _SMOOTHING_DECADES / np.log10(bins[1] / bins[0]).value


def _steady(
    events: QTable, column: str, bins: u.Quantity, shares: float | np.ndarray, slack: float = _SLACK
) -> u.Quantity | np.ndarray:
    """Return `_quantiles` that vary smoothly with energy.

    A bin of many showers keeps its own value, and a sparse one follows its neighbours' trend
    (Whittaker's method).
    """
    levels = (shares + np.array([[-slack], [0], [slack]])).clip(0, 1)
    low, own, high = np.asarray(_quantiles(events, column, bins, levels))
    forth, back = score_scale(own) if column == "gh_score" else _ANGLE_SCALE
    showers = independent_showers(events, reco_energy=bins) + _TINY
    slope, bend = (np.diff(np.eye(len(own)), order, axis=0) for order in (1, 2))
    width = _smoothing_bins(bins)
    penalty = _SLOPE_SHOWERS * width * slope.T @ slope + _BEND_SHOWERS * width**3 * bend.T @ bend
    smooth = np.linalg.solve(np.diag(showers) + penalty, showers * forth(own))
    return back(smooth).clip(low, high) * (events[column].unit or 1)


def _rows(bins: u.Quantity, **columns: np.ndarray) -> dict[str, u.Quantity]:
    return {"reco_energy_low": bins[:-1], "reco_energy_high": bins[1:], **columns}


def _quantiles(
    events: QTable, column: str, bins: u.Quantity, shares: float | np.ndarray
) -> u.Quantity | np.ndarray:
    """Return quantiles, ``(..., n_bins)``. A sparse bin borrows the events nearest in energy."""
    energy = events["reco_energy"].to_value(bins.unit)
    order = np.argsort(energy, kind="stable")
    values, edges = np.asarray(events[column])[order], np.searchsorted(energy[order], bins.value)
    missing = (_EVENTS_PER_CUT - np.diff(edges)).clip(0)
    starts = (edges[:-1] - missing // 2).clip(0, max(len(order) - _EVENTS_PER_CUT, 0))
    pools = map(slice, starts, np.maximum(edges[1:], starts + _EVENTS_PER_CUT))
    levels = (shares * np.ones(len(starts))).T
    found = [np.quantile(values[pool], level) for pool, level in zip(pools, levels, strict=True)]
    return np.transpose(found) * (events[column].unit or 1)
