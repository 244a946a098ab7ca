"""What a density limit returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rayknit.core.summary import Summarised
from rayknit.sky.inference.common_band import CommonBand
from rayknit.sky.inference.density.assumptions import LimitSettings
from rayknit.sky.inference.density.construction import Bound
from rayknit.sky.inference.significance import PValue
from rayknit.sky.inputs import Dataset, EventList
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.population.matter import Matter


def percent(share: float) -> str:
    """Return a confidence level as text."""
    return f"{100 * share:.4g}%"


@dataclass(frozen=True, eq=False)
class FieldLimit:
    """The scan of densities under one field and one extragalactic smearing.

    Attributes
    ----------
    scores
        The scores of the simulated skies, at each of `densities`.
    observed, levels
        The lower limit, and the data's CLs, or CL_s+b, at each density.
    upper, upper_levels
        The upper limit, and the share of each density's skies that score as high as the data.
    expected, expected_levels
        The lower limit of isotropic skies, at the 16%, 50% and 84% points. They are found only
        for the assumed smearing, and are empty for the others.
    """

    field: str
    smearing_deg: float
    densities: np.ndarray
    scores: list[np.ndarray]
    observed: Bound
    levels: np.ndarray
    upper: Bound
    upper_levels: np.ndarray
    expected: tuple[Bound, ...]
    expected_levels: np.ndarray

    @property
    def is_excluded(self) -> bool:
        """Whether every scanned density is too low, or every one too high."""
        return self.observed.outside == "above" or self.upper.outside == "below"

    def allows(self, density: Any) -> Any:
        """Tell whether a density, or each of an array, lies between the two limits."""
        return (self.observed.rank <= density) & (density <= self.upper.rank)

    def in_words(self, bound: Bound) -> str:
        """Return a limit as text."""
        if bound.density is None:
            edge = self.densities[0 if bound.outside == "below" else -1]
            return f"{bound.outside} {edge:g}"
        return f"{bound.density:.1e}".replace("e-0", "e-").replace("e+00", "").replace("e+0", "e")

    def band_in_words(self) -> str:
        """Return the median limit under isotropy, with the range that holds 68%."""
        low, median, high = map(self.in_words, self.expected)
        return median if low == high else f"{median} ({low} to {high})"


@dataclass(frozen=True, repr=False, eq=False)
class LimitResult(Summarised):
    """What `limit` found. Densities are in Mpc^-3.

    Attributes
    ----------
    data
        The lists at or above the threshold, with the observatories as they were simulated.
    exposure
        That of all lists together.
    matter
        What the sources follow, or None if they are spread uniformly.
    test, statistic
        The test's name, and its value on the data.
    p, null_scores
        The p-value against isotropy, and the scores of independent isotropic skies.
    region
        The scan under each field and each smearing. The densities between its two limits make
        up the confidence region.
    common_bands
        How the lists agree where their fields of view overlap.
    notes
        What the reader has to know.
    """

    data: Dataset
    exposure: Exposure
    settings: LimitSettings
    matter: Matter | None
    test: str
    statistic: float
    p: PValue
    null_scores: np.ndarray
    region: tuple[FieldLimit, ...]
    common_bands: tuple[CommonBand, ...]
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    @property
    def events(self) -> EventList:
        """The events of all lists."""
        return self.data.events

    @property
    def n_events(self) -> int:
        """The number of events used."""
        return len(self.data)

    @property
    def p_value(self) -> float:
        """The chance that an isotropic sky scores as high."""
        return self.p.value

    @property
    def confidence(self) -> float:
        """That of each one-sided limit."""
        return self.settings.confidence

    @property
    def interval_confidence(self) -> float:
        """That of the interval between both limits, and of the region."""
        return round(2 * self.confidence - 1, 12)

    @property
    def fields(self) -> tuple[FieldLimit, ...]:
        """The scan under each field, at the assumed smearing."""
        assumed = self.settings.universe.smearing_deg
        return tuple(scan for scan in self.region if scan.smearing_deg == assumed)

    @property
    def weakest(self) -> FieldLimit:
        """The one of `fields` with the lowest lower limit."""
        return min(self.fields, key=lambda scan: scan.observed.rank)

    @property
    def weakest_upper(self) -> FieldLimit:
        """The one of `fields` with the highest upper limit."""
        return max(self.fields, key=lambda scan: scan.upper.rank)

    @property
    def weakest_of_region(self) -> FieldLimit:
        """The scan with the lowest lower limit, under any field and smearing."""
        return min(self.region, key=lambda scan: scan.observed.rank)

    @property
    def density_limit(self) -> float | None:
        """The lower limit, or None if the scan does not contain it; see `reason`."""
        return self.weakest.observed.density

    @property
    def density_upper_limit(self) -> float | None:
        """The upper limit, or None if the data give none; see `upper_reason`."""
        return self.weakest_upper.upper.density

    @property
    def density_interval(self) -> tuple[float | None, float | None]:
        """Both limits. Together they have the `interval_confidence`."""
        return self.density_limit, self.density_upper_limit

    @property
    def density_limit_any_smearing(self) -> float | None:
        """The lower limit that holds for every scanned smearing; see `any_smearing_reason`."""
        return self.weakest_of_region.observed.density

    @property
    def reason(self) -> str | None:
        """Why there is no `density_limit`."""
        return self._lower_reason(self.weakest)

    @property
    def any_smearing_reason(self) -> str | None:
        """Why there is no `density_limit_any_smearing`."""
        return self._lower_reason(self.weakest_of_region)

    @property
    def upper_reason(self) -> str | None:
        """Why there is no `density_upper_limit`."""
        if self.p_value >= 1 - self.confidence:
            return "The data are compatible with isotropy, and so with any high density."
        lowest, highest = self.settings.lowest_density, self.settings.highest_density
        return {
            None: None,
            "below": f"No density scanned, down to {lowest:g} per cubic Mpc, clusters enough.",
            "above": f"No density scanned, up to {highest:g} per cubic Mpc, is too high.",
        }[self.weakest_upper.upper.outside]

    def _lower_reason(self, scan: FieldLimit) -> str | None:
        lowest, highest = self.settings.lowest_density, self.settings.highest_density
        cause = " Sources that follow the matter make too much anisotropy." * bool(self.matter)
        return {
            None: None,
            "below": f"Not even the lowest density scanned, {lowest:g} per cubic Mpc, is excluded.",
            "above": f"Every density scanned, up to {highest:g} per cubic Mpc, is excluded.{cause}",
        }[scan.observed.outside]

    def interval_in_words(self) -> str:
        """Return `density_interval` as text, without its unit."""
        if all(scan.is_excluded for scan in self.fields):
            return "none within the scan"
        low = self.weakest.in_words(self.weakest.observed)
        high = self.weakest.in_words(self.weakest_upper.upper)
        return {
            (True, True): f"{low} to {high}",
            (True, False): f"{low} and above",
            (False, True): f"{high} and below",
            (False, False): "the whole scan",
        }[self.density_limit is not None, self.density_upper_limit is not None]

    def _limit_in_words(self, scan: FieldLimit, remark: str) -> str:
        bound = scan.observed
        if not bound.density or bound.error is None:
            return f"none. {self._lower_reason(scan)}"
        return (
            f"density > {scan.in_words(bound)} per cubic Mpc ({percent(self.confidence)}, "
            f"{remark}; simulation error {bound.error / bound.density:.0%})"
        )

    def summary(self) -> tuple[str, dict[str, str]]:
        weakest, smearings = self.weakest, self.settings.smearings_deg()
        method = {"cls": "CLs", "plain": "plain construction"}[self.settings.construction]
        spread = f"follow {self.matter.name}" if self.matter else "spread uniformly"
        interval = f"{self.interval_in_words()} ({percent(self.interval_confidence)})"
        lines = {
            "events": f"{self.n_events}, from {self.data.energy_eev.min():.4g} EeV",
            "exposure": self.exposure.name,
            "test": f"{self.test}, statistic {self.statistic:.2f}",
            "p-value of isotropy": str(self.p),
            "sources": f"{spread}; extragalactic smearing of {smearings[0]:g}° at 10 EV",
            "field": weakest.field + ", which gives the weakest limit" * (len(self.fields) > 1),
            "limit": self._limit_in_words(weakest, method),
            "expected in isotropy": weakest.band_in_words(),
            "interval": ". ".join(filter(None, [interval, self.upper_reason])),
        }
        if len(smearings) > 1:
            scan = self.weakest_of_region
            label = f"any smearing, {min(smearings):g} to {max(smearings):g}°"
            lines[label] = self._limit_in_words(scan, f"set at {scan.smearing_deg:g}°")
        if len(self.fields) > 1:
            lines |= {f"under {scan.field}": scan.in_words(scan.observed) for scan in self.fields}
        return f"Source density from {self.events.name}", lines
