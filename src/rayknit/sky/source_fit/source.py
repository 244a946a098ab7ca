"""A located source: its region, its members, its significance, and what its events favour."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri_exp

from rayknit.sky.region import place
from rayknit.sky.source_fit.posterior import Kernels, SourceFit

KINDS = {
    "track": "a straight track",
    "field": "seen through the Galactic field",
    "blob": "a plain blob",
}
LEAST_TRACK = 0.1  # the probability of a straight track at which its figures are quoted
_WORTH_NAMING, _MOST_NAMED = 0.05, 4


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Source(SourceFit):
    """One source of a list. Its `direction` and its regions allow for all kinds of pattern.

    The samples and the deflection that it has as a `SourceFit` are those of a straight track
    through its events, however probable that kind is.

    Attributes
    ----------
    membership
        Each event's probability of being from this source, ``(n_events,)``.
    n_source_events
        The number of its events.
    log_bayes_factor
        The evidence for it, against the background and the other sources.
    kinds
        The probabilities of ``"track"``, ``"field"`` and ``"blob"``.
    fields, compositions
        The probability of each, the largest first, if it is seen through the Galactic field.
    blob_width_deg
        Its width per axis, if it is a blob.
    """

    places: Kernels
    membership: np.ndarray
    n_source_events: float
    log_bayes_factor: float
    kinds: dict[str, float]
    fields: dict[str, float]
    compositions: dict[str, float]
    blob_width_deg: float

    @property
    def kernels(self) -> Kernels:
        return self.places

    @property
    def members(self) -> np.ndarray:
        """Marks the events with a probability above 0.5."""
        return self.membership > 0.5

    @property
    def significance(self) -> float:
        """A lower bound on the one-sided Gaussian significance, over the whole sky.

        Without this source, a Bayes factor of B or more arises in at most 1 of B skies.
        """
        return float(-ndtri_exp(-max(self.log_bayes_factor, math.log(2)))) + 0.0

    @property
    def kind(self) -> str:
        """The most probable of the `kinds`."""
        return max(self.kinds, key=self.kinds.__getitem__)

    @property
    def may_be_track(self) -> bool:
        """Whether a straight track has a probability of 10% or more."""
        return self.kinds["track"] >= LEAST_TRACK

    @property
    def is_deflected(self) -> bool:
        """Whether a straight track describes the events, and its deflection is measured."""
        return self.may_be_track and super().is_deflected

    @cached_property
    def straight(self) -> SourceFit:
        """The posterior if the pattern is a straight track, with that kind's own regions."""
        return SourceFit(*(getattr(self, field.name) for field in fields(SourceFit)))

    def track(self, energy_eev: np.ndarray) -> np.ndarray:
        """Return where the straight track puts events; ICRS ``(n, 3)``."""
        return self.straight.track(energy_eev)

    def as_dict(self) -> dict[str, Any]:
        """Return the figures of the source."""
        names = ["n_source_events", "significance", "log_bayes_factor", "kind", "kinds", "fields"]
        names += ["compositions", "blob_width_deg"]
        return super().as_dict() | {name: getattr(self, name) for name in names}

    def in_brief(self) -> str:
        """Return the main figures on one line."""
        where = "RA {ra_deg:.1f}°, Dec {dec_deg:+.1f}°".format(**place(self.direction))
        return f"{where}; {self._region_in_words(0.95)}; {self._sigmas}; {KINDS[self.kind]}"

    @property
    def _sigmas(self) -> str:
        return f"at least {math.floor(10 * self.significance) / 10:.1f} sigma"

    def summary(self) -> tuple[str, dict[str, str]]:
        straight = super().summary()[1]
        lines = {name: straight[name] for name in ("Direction", "Region")}
        exponent = self.log_bayes_factor / math.log(10)
        lines["Significance"] = f"{self._sigmas}; log10 of the Bayes factor {exponent:.1f}"
        lines["Source events"] = f"{self.n_source_events:.0f}, with {self.members.sum()} members"
        lines["Pattern"] = _leading({KINDS[kind]: p for kind, p in self.kinds.items()})
        if self.kinds["field"] >= _WORTH_NAMING:
            lines["Through the field: nuclei"] = _leading(self.compositions)
            lines["Through the field: models"] = _leading(self.fields)
        if self.may_be_track:
            lines |= {
                f"As a track: {name[0].lower()}{name[1:]}": text
                for name, text in straight.items()
                if name not in lines
            }
        if self.kinds["blob"] >= _WORTH_NAMING:
            lines["As a blob: width"] = f"{self.blob_width_deg:.2g}° per axis"
        return "Source", lines


def _leading(probabilities: dict[str, float]) -> str:
    ranked = sorted(probabilities.items(), key=lambda item: -item[1])[:_MOST_NAMED]
    return "; ".join(f"{name} {p:.2f}" for name, p in ranked if p >= _WORTH_NAMING)
