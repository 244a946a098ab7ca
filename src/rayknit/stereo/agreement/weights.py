"""Weights that give simulated events the pointing, the spectrum and the mix of observed ones.

None of these says anything about the telescopes, and each moves every distribution. Pointings are
weighted as response functions are. The rest is an exponential tilt in the true particle type,
energy and offset, fitted so that the weighted events have the observed ones' means of stand-ins
for the three. Errors follow from each shower's influence on a mean, through that fit too.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit, softmax

from rayknit.stereo.agreement.event_set import Columns, EventSet
from rayknit.stereo.events.batch import PARAMETERS
from rayknit.stereo.events.domain import AIR_MASS_TOLERANCE, describe_pointing
from rayknit.stereo.events.site import Site
from rayknit.stereo.irf.pointings import (
    ENERGY_POWER,
    FIELD_LIMIT,
    Pointings,
    log_air_mass,
    mean_pointing,
)

# The width of the tilt's prior, per standard deviation. It only keeps idle directions finite.
_TILT = 5.0
# A damaged image must not steer the fit.
_CLIP = 5.0
_AZIMUTHS = 18


@dataclass(frozen=True)
class Matched:
    """Two sets of events as one, the observed first, with weights that sum to one in each.

    Attributes
    ----------
    shower
        Each event's shower, numbered from 0. One that is in both sets has one number.
    tilt, pull : (n_events, k), (n_showers, k)
        What the logarithm of a weight is linear in, and how each shower moves those k slopes.
    is_gamma
        For the simulated events; all false if they have no truth.
    """

    both: EventSet
    is_observed: np.ndarray
    weight: np.ndarray
    shower: np.ndarray
    tilt: np.ndarray
    pull: np.ndarray
    is_gamma: np.ndarray

    def n_showers(self, rows: np.ndarray) -> float:
        """Return how many showers of equal weight some events are worth."""
        each = np.bincount(self.shower[rows], self.weight[rows])
        return float(each.sum() ** 2 / (each @ each)) if each.any() else 0.0

    def influence(self, event: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Return each shower's part in the error of a sum, whose `terms` belong to an `event` each.

        The terms are weighted deviations from their set's mean, with the simulated ones negated.
        """
        by_event = np.bincount(event, terms, len(self.shower))
        return np.bincount(self.shower, by_event) + self.pull @ (by_event @ self.tilt)

    @property
    def gamma_share(self) -> tuple[float, float] | None:
        """That of the weighted simulation and its error, if it has other showers too."""
        if self.is_gamma.all() or not self.is_gamma.any():
            return None
        rows = np.flatnonzero(~self.is_observed)
        share = self.weight[rows] @ self.is_gamma
        error = np.linalg.norm(self.influence(rows, self.weight[rows] * (share - self.is_gamma)))
        return float(share), float(error)


def matched(observed: EventSet, simulated: EventSet, site: Site) -> tuple[Matched, str | None]:
    """Weight the simulated events. Also say which observed pointing, if any, they do not cover."""
    classes = np.zeros(len(simulated), bool)
    if simulated.has_truth:
        classes = simulated.events["is_gamma"]
    usable = np.ones(len(simulated), bool)
    if observed.has_truth and np.isin(classes, observed.events["is_gamma"]).any():
        usable = np.isin(classes, observed.events["is_gamma"])
    base, uncovered = np.zeros(len(simulated)), None
    for is_gamma in np.unique(classes[usable]):
        rows = classes == is_gamma
        places = observed.events["pointing_deg"], simulated.events["pointing_deg"][rows]
        name = "gamma rays" if is_gamma else "hadrons" if simulated.has_truth else "events"
        base[rows], outside = _by_pointing(*places, site, name, by_field=is_gamma)
        uncovered = uncovered or outside
    simulated, classes, base = simulated.select(base > 0), classes[base > 0], base[base > 0]
    both = EventSet.join([observed, simulated])
    is_observed, mixed = np.arange(len(both)) < len(observed), len(np.unique(classes)) > 1
    seen = _true_terms(both.events, mixed) if both.has_truth else _seen_terms(both, mixed)
    tilt = _true_terms(simulated.events, mixed) if simulated.has_truth else seen[~is_observed]

    weight, gain = _fit(seen[is_observed], seen[~is_observed], tilt, np.log(base))
    weight = np.append(np.full(len(observed), 1 / len(observed)), weight)
    shower = np.unique(both.events["shower"], return_inverse=True)[1]
    means = np.array([weight[rows] @ seen[rows] for rows in (~is_observed, is_observed)])
    signed = np.where(is_observed, weight, -weight)[:, None] * (seen - means[1 * is_observed])
    pull = np.column_stack([np.bincount(shower, column) for column in signed.T]) @ gain.T
    tilt = np.pad(tilt, ((len(observed), 0), (0, 0)))
    return Matched(both, is_observed, weight, shower, tilt, pull, classes), uncovered


def _by_pointing(
    wanted_deg: np.ndarray, given_deg: np.ndarray, site: Site, name: str, by_field: bool
) -> tuple[np.ndarray, str | None]:
    """Share out the wanted events among the given ones of the pointings around them."""
    (places, _, counts), (nodes, node, sizes) = map(_binned, (wanted_deg, given_deg))
    pointings, total, outside = Pointings(nodes, site), np.zeros(len(nodes)), None
    for place, count in zip(places, counts, strict=True):
        total += count * pointings.weights(place)
        depth, field = abs(pointings.missed(place))
        if depth > AIR_MASS_TOLERANCE or (by_field and field > FIELD_LIMIT):
            outside = (
                f"Some observed events have {describe_pointing(*place)}, and the simulated "
                f"{name} are at {pointings}. That alone changes the images."
            )
    return (total / sizes)[node] / len(wanted_deg), outside


def _binned(pointings_deg: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Group near pointings. Return the groups' means, each pointing's group, and their sizes."""
    depth, turn = log_air_mass(pointings_deg) / AIR_MASS_TOLERANCE, pointings_deg[:, 1] / 360
    cell = depth.round() * _AZIMUTHS + (turn * _AZIMUTHS).round() % _AZIMUTHS
    _, group, sizes = np.unique(cell, return_inverse=True, return_counts=True)
    members = np.split(pointings_deg[np.argsort(group)], sizes.cumsum()[:-1])
    return np.array([mean_pointing(own, None) for own in members]), group, sizes


def _true_terms(events: Columns, mixed: bool) -> np.ndarray:
    energy = np.log(events["true_energy"]) - ENERGY_POWER * log_air_mass(events["pointing_deg"])
    return _terms(energy, events["true_offset_deg"], events["is_gamma"] if mixed else None)


def _seen_terms(both: EventSet, mixed: bool) -> np.ndarray:
    events, images, gammaness = both.events, both.images, None
    if mixed and "gh_score" in events:
        gammaness = expit(2 * _standard(events["gh_score"]))
    elif mixed:
        columns = [PARAMETERS.index(name) for name in ("hillas_intensity", "hillas_width")]
        light, width = map(_standard, np.log(images["parameters"][:, columns].T, dtype=float))
        wider = np.bincount(images["event"], width - light * np.mean(light * width))
        gammaness = expit(-2 * _standard(wider / events["multiplicity"]))
    return _terms(np.log(events["light"]), events["centroid_deg"], gammaness)


def _terms(log_size: np.ndarray, offset_deg: np.ndarray, is_gamma: np.ndarray | None) -> np.ndarray:
    """Return a curved spectrum and a Gaussian field, for each particle type: (n_events, k)."""
    size = _standard(log_size)
    # Rounding alone must not give a point source's offsets a spread.
    terms = np.c_[size, size**2 / 2, _standard(offset_deg.round(2) ** 2)]
    if is_gamma is None:
        return terms
    return np.c_[is_gamma, is_gamma[:, None] * terms, (1 - is_gamma[:, None]) * terms]


def _standard(values: np.ndarray) -> np.ndarray:
    scaled = (values - np.nanmean(values)) / max(np.nanstd(values), 1e-6)
    return np.nan_to_num(scaled).clip(-_CLIP, _CLIP)


def _fit(
    wanted: np.ndarray, given: np.ndarray, tilt: np.ndarray, base: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights that give the `wanted` means, and the slopes' change with those means."""
    target, noise = wanted.mean(axis=0), np.sqrt(1 / len(wanted) + 1 / len(given))
    prior = np.eye(tilt.shape[1]) / _TILT

    def residuals(slopes: np.ndarray) -> np.ndarray:
        return np.append((softmax(base + tilt @ slopes) @ given - target) / noise, prior @ slopes)

    def jacobian(slopes: np.ndarray) -> np.ndarray:
        weight = softmax(base + tilt @ slopes)
        return np.vstack([((given - weight @ given).T * weight) @ tilt / noise, prior])

    slopes = least_squares(residuals, np.zeros(len(prior)), jacobian).x
    gain = np.linalg.pinv(jacobian(slopes))[:, : len(target)] / noise
    return softmax(base + tilt @ slopes), gain
