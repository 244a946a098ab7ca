"""The verdict on two sets of events."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from astropy.table import Table
from scipy.special import ndtri

from rayknit.core.settings import Positive, validated, within
from rayknit.core.summary import Summarised
from rayknit.output import PathLike, write_json
from rayknit.stereo.agreement.differences import CUT_EFFICIENCY, Difference
from rayknit.stereo.agreement.quantities import GAMMANESS
from rayknit.stereo.events.batch import PARAMETERS

FORMAT_VERSION = 1
FILES = ("result.json", "differences.ecsv")
MATTERS, UNUSED, SMALL, AGREES = VERDICTS = "matters", "not used", "small", "agrees"
_LISTED = 6


@validated
class AgreementSettings:
    """When two sets of events count as different.

    Attributes
    ----------
    false_alarm
        The chance that any quantity at all is found to differ between two samples of one kind.
    least_shift
        The shift in standard deviations, or the relative change of spread, from which a
        difference matters. In gammaness, 0.2 costs a tenth of the gamma rays that pass a cut.
    max_events
        Of a set with more triggers, a random share of the showers is taken.
    """

    false_alarm: Annotated[float, within(1e-9, 0.5)] = 0.01
    least_shift: Positive = 0.2
    max_events: Annotated[int, within(1000, 10**9)] = 300_000


@dataclass(frozen=True, repr=False)
class Agreement(Summarised):
    """The `differences` of observed from simulated events, and their `verdicts`.

    Attributes
    ----------
    sizes
        For each set its ``events``, and the independent ``showers`` that they are worth.
    gamma_share
        That of the weighted simulation and its error, if it has both gamma rays and other showers.
    used_columns
        The image parameters that the model reads, or None if it is not known.
    notes
        What limits the comparison.
    """

    differences: list[Difference]
    sizes: dict[str, dict[str, int]]
    gamma_share: tuple[float, float] | None
    used_columns: tuple[str, ...] | None
    notes: list[str]
    settings: AgreementSettings
    provenance: dict[str, Any]

    @cached_property
    def _level(self) -> float:
        """The p-value that a single test must reach, after Bonferroni."""
        n_tests = sum(2 + np.isfinite(found.tolerance) for found in self.differences)
        return self.settings.false_alarm / n_tests

    @cached_property
    def verdicts(self) -> list[str]:
        """For each difference: ``agrees``, ``small``, ``not used`` by the model, or ``matters``."""
        verdicts, least = [], self.settings.least_shift
        for found in self.differences:
            tests = [(found.shift, least), (found.spread, least)]
            tests += [(found.change, found.tolerance)] if np.isfinite(found.tolerance) else []
            large = [
                abs(test.value) >= limit for test, limit in tests if test.p_value < self._level
            ]
            is_unused = found.name in set(PARAMETERS) - set(self.used_columns or PARAMETERS)
            real = (UNUSED if is_unused else MATTERS) if any(large) else SMALL
            verdicts.append(real if large else AGREES)
        return verdicts

    @property
    def differs(self) -> bool:
        """Whether any difference is beyond chance."""
        return set(self.verdicts) != {AGREES}

    @property
    def matters(self) -> bool:
        """Whether any difference is beyond chance, large, and in something that is used."""
        return MATTERS in self.verdicts

    @property
    def visible_shift(self) -> float:
        """The shift, in standard deviations, that is just found in a typical quantity."""
        errors = [found.shift.error for found in self.differences]
        return float(-ndtri(self._level / 2) * np.median(errors))

    @property
    def conclusion(self) -> str:
        """The verdict on the whole, in words."""
        if self.matters:
            return "The sets differ enough to bias results."
        found = "The sets differ, but not enough to matter." if self.differs else "The sets agree."
        if self.visible_shift <= self.settings.least_shift:
            return found
        return (
            f"No difference that matters was found, but the events are too few to exclude one: "
            f"only shifts of about {self.visible_shift:.2f} σ would show."
        )

    def ranked(self) -> list[tuple[Difference, str]]:
        """Return the differences with their verdicts, the gravest and largest first."""

        def order(pair: tuple[Difference, str]) -> tuple[int, float]:
            return VERDICTS.index(pair[1]), -max(
                abs(pair[0].shift.value), abs(pair[0].spread.value)
            )

        return sorted(zip(self.differences, self.verdicts, strict=True), key=order)

    def table(self) -> Table:
        """Return a row for each quantity, in the order of `ranked`."""
        rows = []
        for found, verdict in self.ranked():
            row = {"group": found.group, "quantity": found.name, "verdict": verdict}
            for name in "shift", "spread", "change":
                keys = name, f"{name}_error", f"{name}_p_value"
                row |= dict(zip(keys, getattr(found, name), strict=True))
            rows.append(row)
        return Table(rows, meta=self.provenance)

    def write(self, directory: PathLike) -> None:
        """Write ``differences.ecsv`` and ``result.json`` into an existing directory."""
        table = self.table()
        table.write(Path(directory, "differences.ecsv"))
        names = "conclusion", "differs", "matters", "visible_shift", "sizes", "gamma_share", "notes"
        content = {"format_version": FORMAT_VERSION} | {name: getattr(self, name) for name in names}
        content["differences"] = [dict(row) for row in table if row["verdict"] != AGREES]
        write_json(Path(directory, "result.json"), content | {"provenance": self.provenance})

    def facts(self) -> dict[str, str]:
        """Return what was compared, and how often each verdict fell."""
        lines = {
            name: "{events:,} events, worth {showers:,} independent showers".format(**size)
            for name, size in self.sizes.items()
        }
        if self.gamma_share is not None:
            lines["simulated"] += "; weighted to {:.1%} ± {:.1%} gamma rays".format(
                *self.gamma_share
            )
        counts = (f"{self.verdicts.count(v)} {v}" for v in VERDICTS if v in self.verdicts)
        lines["quantities"] = ", ".join(counts).replace(MATTERS, "matter").replace(AGREES, "agree")
        for found in self.differences:
            if found.name == GAMMANESS:
                kept, error = CUT_EFFICIENCY * np.array(
                    [1 + found.change.value, found.change.error]
                )
                lines["gammaness"] = (
                    f"a cut that keeps {CUT_EFFICIENCY:.0%} of the simulated events keeps about "
                    f"{kept:.1%} ± {error:.1%} of the observed"
                )
        return lines

    def summary(self) -> tuple[str, dict[str, str]]:
        lines = self.facts()
        for found, verdict in self.ranked()[:_LISTED]:
            if verdict != AGREES:
                lines[f"{found.name}, {found.group}"] = (
                    f"{found.change.value:+.1%} ± {found.change.error:.1%}, shifted by "
                    f"{found.shift.value:+.2f} σ, spread {found.spread.value:+.0%} ({verdict})"
                )
        if self.notes:
            lines["note"] = " ".join(self.notes)
        return self.conclusion, lines
