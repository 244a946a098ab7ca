"""Each event's energy and nucleus, with their errors, from a list and the user's settings."""

import math
import re
from dataclasses import dataclass
from typing import Any

import astropy.units as u
import numpy as np
import torch
from scipy.special import log_ndtr, softmax

from rayknit.errors import InputError
from rayknit.sky.inputs import EventList, Observatory
from rayknit.sky.origins.assumptions import OriginSettings
from rayknit.sky.physics.composition import CHARGE_RESOLUTION, shares_of
from rayknit.sky.physics.elements import IRON
from rayknit.sky.physics.galaxy.paths import heavy_shares

CHARGES = np.arange(1, IRON + 1)
_ENERGY_RESOLUTION, _ANGULAR_ERROR_DEG = 0.15, 1.0  # where nothing states them
_ERROR = "(?:error|err|unc|uncertainty|sigma)"
_ERROR_OF = {
    "energy_error": (rf"(?:energy|e){_ERROR}|{_ERROR}(?:energy|e)", u.EeV),
    "angular_error": (rf"(?:angular|angle|ang|pos|position|direction){_ERROR}", u.deg),
    "charge_error": (rf"(?:charge|z){_ERROR}|{_ERROR}(?:charge|z)", u.one),
}
_NODES, _SPAN = 0.04, 3.5  # Steps in ln E, finer than T / D; and how many widths they reach.
_RIGIDITY_BIN = 0.02  # in ln R
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Particle:
    """One event, as far as it is known.

    Attributes
    ----------
    direction
        Its ICRS unit vector.
    energy_width
        The whole error of ln E.
    shares
        The probability of each of `CHARGES`.
    """

    direction: np.ndarray
    energy_eev: float
    energy_width: float
    angular_error_deg: float
    shares: np.ndarray

    @property
    def charge(self) -> int:
        """The median charge."""
        return int(CHARGES[np.searchsorted(self.shares.cumsum(), 0.5)])

    def energies(self) -> tuple[np.ndarray, np.ndarray]:
        """Return true energies in EeV, with weights that add up to 1."""
        n_steps = math.ceil(_SPAN * self.energy_width / _NODES) + 2
        pulls = np.linspace(-_SPAN, _SPAN, 2 * n_steps + 1)
        return self.energy_eev * np.exp(self.energy_width * pulls), softmax(-(pulls**2) / 2)

    def rigidities(self) -> tuple[np.ndarray, np.ndarray]:
        """Return rigidities in EV, with weights. Those that are nearly equal are joined."""
        energy_eev, chance = self.energies()
        logs = np.log(energy_eev / CHARGES[:, None]).ravel()
        weights = np.outer(self.shares, chance).ravel()
        bins = ((logs - logs.min()) / _RIGIDITY_BIN).astype(int)
        total, moment = np.bincount(bins, weights), np.bincount(bins, weights * logs)
        kept = total > _LEAST_SHARE * total.max()
        return np.exp(moment[kept] / total[kept]), total[kept] / total[kept].sum()


def particles(
    events: EventList, settings: OriginSettings, site: Observatory | None
) -> tuple[list[Particle], list[str]]:
    """Return the events with their errors, and a sentence on where each kind of error is from.

    An option goes before a list's own column, and that before the observatory's resolution.
    """
    notes, energy_eev = [], events.energy_eev

    def chosen(what: str, *offers: tuple[str, Any]) -> np.ndarray:
        origin, value = next(offer for offer in offers if offer[1] is not None)
        notes.append(f"The {what} is {origin}.")
        return np.broadcast_to(value, len(events))

    listed = {name: _column(events, name) for name in _ERROR_OF if getattr(settings, name) is None}
    error_eev = listed.get("energy_error", settings.energy_error)
    resolution = chosen(
        "energy's statistical error",
        ("given", settings.energy_resolution),
        ("the list's" if "energy_error" in listed else "given", _over(error_eev, energy_eev)),
        ("the observatory's resolution", site and site.energy_resolution),
        (f"not stated, and taken as {_ENERGY_RESOLUTION:.0%}", _ENERGY_RESOLUTION),
    )
    events.source.refuse_rows(resolution > 1, "the energy's error is larger than the energy.")
    if error_eev is not None and 0 < np.max(error_eev) < 1 and resolution.max() < 0.02:
        raise InputError(
            f"An energy error of {np.max(error_eev):g} EeV looks like a share of the energy. Give "
            "it in EeV, or as --energy-resolution."
        )
    notes.append(f"The energy scale is uncertain by {settings.scale_error:.0%}.")
    angular = chosen(
        "direction's error",
        ("given", settings.angular_error),
        ("the list's", listed.get("angular_error")),
        ("the observatory's resolution", site and site.angular_resolution_deg),
        (f"not stated, and taken as {_ANGULAR_ERROR_DEG:g}°", _ANGULAR_ERROR_DEG),
    )
    shares = _shares(events, settings, listed.get("charge_error", settings.charge_error), notes)
    columns = events.directions, energy_eev, np.hypot(resolution, settings.scale_error), angular
    return [Particle(*row) for row in zip(*columns, shares, strict=True)], notes


def _over(error: float | np.ndarray | None, energy_eev: np.ndarray) -> np.ndarray | None:
    return None if error is None else error / energy_eev


def _column(events: EventList, name: str) -> np.ndarray | None:
    """Read a list's column of errors, if it has one."""
    source, (pattern, usual) = events.source, _ERROR_OF[name]
    spelt = re.compile(rf"(?:{pattern})(?:[(\[/].*|eev|deg)?")
    found = [h for h in source.table.colnames if spelt.fullmatch(re.sub(r"[\s_.-]", "", h.lower()))]
    if len(found) > 1:
        raise InputError(f"{source.name}: {' and '.join(map(repr, found))} are both the {name}.")
    if not found:
        return None
    unit = source.unit(found[0], f"Give {usual}.") or usual
    if not unit.is_equivalent(usual):
        raise InputError(f"{source.name}: {found[0]!r} is in {unit}, and not in {usual}.")
    values = (source.complete(found[0]) * unit).to_value(usual)
    source.refuse_rows(values < 0, f"{found[0]!r} is negative.")
    return values


def _shares(
    events: EventList, settings: OriginSettings, error: float | np.ndarray | None, notes: list[str]
) -> np.ndarray:
    """Return the probability of each charge, ``(n_events, 26)``."""
    nuclei, prior = settings.composition, np.ones((len(events), IRON))
    if nuclei is not None:
        prior[:] = 0
        energy_eev = torch.tensor(events.energy_eev)
        given = heavy_shares(energy_eev) if nuclei == "heavy" else shares_of(nuclei)
        for charge, share in given.items():
            prior[:, charge - 1] = share
        notes.append(f"The composition is '{nuclei}'.")
    estimates = events.charge if settings.charge is None else np.full(len(events), settings.charge)
    if estimates is None and error is not None:
        raise InputError("A charge error needs --charge, or a column of charges.")
    if nuclei is None and (estimates is None or np.isnan(estimates).any()):
        raise InputError(
            f"The origin depends on the nucleus, and {events.name} does not give every event's. "
            "Give --charge or --composition, or a full column of charges."
        )
    if estimates is None:
        return prior
    # Each charge takes what the estimate's error puts within half a unit of it.
    edges = np.r_[CHARGES - 0.5, IRON + 0.5]
    if error is None and settings.charge is None:
        pulls = np.log(edges / estimates[:, None]) / CHARGE_RESOLUTION
        notes.append(
            f"The list's charges are taken to be uncertain by {CHARGE_RESOLUTION} in ln Z."
        )
    else:
        width = np.reshape(0 if error is None else error, (-1, 1)).clip(min=0.05)
        pulls = (edges - estimates[:, None]) / width
        notes.append(f"The charge is {'exact' if not np.any(error) else 'given with its error'}.")
    below, above = pulls[:, :-1], pulls[:, 1:]
    near, far = np.minimum(above, -below), np.minimum(below, -above)
    with np.errstate(divide="ignore"):
        logs = log_ndtr(near) + np.log1p(-np.exp(log_ndtr(far) - log_ndtr(near)))
        logs = np.nan_to_num(logs, nan=0.0) + np.log(prior)
    events.source.refuse_rows(
        logs.max(axis=1) < -20, "its charge fits no nucleus of the composition, or none up to iron."
    )
    return softmax(logs, axis=1)
