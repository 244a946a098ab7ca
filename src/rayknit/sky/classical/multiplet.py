"""The search for multiplets: events that line up in position against 1/E."""

import math
from dataclasses import field, replace
from typing import Self

import numpy as np

from rayknit.core.settings import Count, OpenShare, Share, validated
from rayknit.errors import InputError
from rayknit.sky.classical import counting, scan
from rayknit.sky.inputs import Catalogue
from rayknit.sky.inputs.targets import in_words, positions_digest
from rayknit.sky.physics.caps import cap_tables
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Description, coordinates_deg

_SMOOTHING_DEG = 8.0  # The exposure is averaged over a circle in the middle of the widths.


@validated
class Multiplet(scan.Scan):
    """Count the events along lines in position against 1/E, and scan the line and its width.

    A seed of high energy and a partner of lower energy define a line, which gives each energy a
    place on the sky. An event counts if it is near the place for its own energy.

    Parameters
    ----------
    widths_deg
        How near an event of the lowest energy must be. The distance shrinks as 1/E.
    reach_deg
        The largest distance from the seed.
    seed_share
        The share of the events, from the highest energy down, that serve as seeds.
    n_seeds
        The least and the most seeds, whatever that share.
    min_energy_step
        A partner's energy is below the seed's by at least this share.
    max_partners
        The most partners of a seed, from the lowest energy up.
    targets
        Objects that take the place of the seeds, at infinite energy.
    """

    name = "multiplet"
    widths_deg: scan.Angles = (2, 3, 4.5, 6.5, 10, 15)
    reach_deg: scan.Size = 30
    seed_share: Share = 0.3
    n_seeds: tuple[Count, Count] = (100, 2000)
    min_energy_step: OpenShare = 0.15
    max_partners: Count = 128
    targets: Catalogue | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        scan.rising((*self.widths_deg, self.reach_deg))
        if self.n_seeds[0] > self.n_seeds[1]:
            raise InputError(f"n_seeds holds the least and then the most, not {self.n_seeds}.")

    @property
    def fingerprint(self) -> str:
        """The settings as text, and a hash of the targets' positions."""
        return repr(self) + (positions_digest(self.targets) if self.targets else "")

    @property
    def description(self) -> Description:
        """What is counted, and what is scanned."""
        method, places = (
            "It counts the events near a line in position against 1/E",
            ["the whole sky"],
        )
        if self.targets:
            method += f" that starts at {in_words(self.targets)}"
            places = [in_words(self.targets)] * (len(self.targets.names) > 1)
        scanned = *places, "the lines", *scan.span(self.widths_deg, "widths", "°")
        return Description(f"{method}.", scanned)

    def aimed_at(self, targets: Catalogue) -> Self:
        """Return the search for the best line that starts at one of the `targets`."""
        return replace(self, targets=targets)

    def _scan(self, skies: np.ndarray, energy_eev: np.ndarray, exposure: Exposure) -> np.ndarray:
        n_events = energy_eev.shape[1]
        n_seeds = min(n_events, int(np.clip(self.seed_share * n_events, *self.n_seeds)))
        seeds = np.argpartition(-energy_eev, n_seeds - 1, axis=1)[:, :n_seeds]
        sources = self.targets.directions if self.targets else np.empty((0, 3))
        if self.targets:
            seeds = np.tile(np.arange(len(sources)), (len(skies), 1))
        area = 2 * math.pi * (1 - math.cos(math.radians(_SMOOTHING_DEG)))
        return counting.scan_multiplets(
            skies,
            energy_eev.min(axis=1, keepdims=True) / energy_eev,
            np.sort(seeds, axis=1),
            np.radians(self.widths_deg),
            math.radians(self.reach_deg),
            self.min_energy_step,
            n_events if self.targets else self.max_partners,
            cap_tables((exposure,), (_SMOOTHING_DEG,))[0] / area,
            np.ascontiguousarray(sources.T, np.float32),
        )

    def _point(self, sky: np.ndarray, energy_eev: np.ndarray, row: np.ndarray) -> scan.ScanPoint:
        first, second = row[[counting.CENTRE, counting.PARTNER]].astype(int)
        partner, low = sky.T[second], energy_eev[second]
        seed = (self.targets.directions if self.targets else sky.T)[first]
        high = math.inf if self.targets else energy_eev[first]
        ra, dec = coordinates_deg(seed)[:2].tolist()
        length = 2 * math.asin(math.dist(seed, partner) / 2)
        strength = length / (1 / low - 1 / high) if low < high else 0
        width = self.widths_deg[int(row[counting.RADIUS])]
        threshold = float(energy_eev.min())
        start = f"through the {high:.4g} EeV event at RA {ra:.1f}°, Dec {dec:+.1f}°"
        start = f"from {self.targets.names[first]}" if self.targets else start
        description = (
            f"further events within {width:g}° × {threshold:.4g} EeV/E of a trial line {start}, "
            f"deflected by {math.degrees(strength) / 100:.1f}° × 100 EeV/E"
        )
        return scan.ScanPoint.of(row, description, threshold, width, ra, dec)
