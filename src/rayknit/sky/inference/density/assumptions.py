"""The settings of a density limit."""

import math
from dataclasses import fields
from typing import Annotated, Literal

import numpy as np

from rayknit.core.settings import Share, validated, within
from rayknit.errors import InputError
from rayknit.sky.inference.density.construction import CONFIDENCE, Construction
from rayknit.sky.physics.galaxy.lens import LOCAL_TURBULENCE
from rayknit.sky.population.matter import Matter
from rayknit.sky.population.scenario import DENSITY_RANGE, WEAKEST_WITH_SMEARING, Population
from rayknit.sky.population.universe import Universe

_STEPS_PER_DECADE = 2
# At 30° a typical event, of 6 EV, is blurred by 50°, and little but a dipole is left of a source.
_SMEARINGS_DEG = (0.0, 5.0, 15.0, 30.0)
_Density = Annotated[float, within(*DENSITY_RANGE)]


@validated
class LimitSettings:
    """What a limit assumes, and how it is found.

    Attributes
    ----------
    construction
        ``"cls"``, or the paper's ``"plain"`` one.
    energies
        The simulated skies have the measured energies. With ``"ranked"``, as in the paper, an
        event's source and charge are those of the simulated event of the same rank in energy.
        With ``"conditional"`` they are drawn given its energy; then a few events far above the
        assumed cut-off can decide the limit.
    lowest_density, highest_density
        The range of the scan, in Mpc^-3.
    n_skies
        Skies at each density that decides a limit. By default 1000 to 10,000, by their size.
    universe, field_strength, turbulence, angular_resolution_deg, energy_resolution
        As in `Population`. The resolutions default to the observatory's or, where those are not
        known, to the coarsest of any named observatory. One that is given holds for every list.
    smearing_scan_deg
        The extragalactic smearings of the confidence region, at 10 EV, beside the universe's own.
        By default 0, 5, 15 and 30°; with none, only the universe's own is simulated.
    confidence
        That of each one-sided limit. The interval and the region have twice its error rate.
    """

    construction: Construction = "cls"
    energies: Literal["ranked", "conditional"] = "ranked"
    lowest_density: _Density = 1e-7
    highest_density: _Density = 10.0
    n_skies: Annotated[int, within(100, 10**6)] | None = None
    universe: Universe = Universe()
    field_strength: Annotated[float, within(0, 10)] = 1.0
    turbulence: Annotated[float, within(LOCAL_TURBULENCE, 100)] | None = None
    angular_resolution_deg: Annotated[float, within(1, 30)] | None = None
    energy_resolution: Share | None = None
    smearing_scan_deg: tuple[Annotated[float, within(0, 180)], ...] | None = None
    confidence: Annotated[float, within(0.6, 0.99)] = CONFIDENCE

    def __post_init__(self) -> None:
        if self.lowest_density >= self.highest_density:
            raise InputError("Setting lowest_density must be below highest_density.")
        if any(self.smearing_scan_deg or ()) and self.field_strength < WEAKEST_WITH_SMEARING:
            raise InputError(f"Smearing needs a field_strength from {WEAKEST_WITH_SMEARING} up.")

    def smearings_deg(self) -> list[float]:
        """Return the smearings that are scanned. The universe's own comes first."""
        scanned = self.smearing_scan_deg
        if scanned is None:
            scanned = _SMEARINGS_DEG if self.field_strength >= WEAKEST_WITH_SMEARING else ()
        return list(dict.fromkeys([self.universe.smearing_deg, *sorted(scanned)]))

    def densities(self) -> np.ndarray:
        """Return the densities that are scanned."""
        decades = math.log10(self.highest_density / self.lowest_density)
        n_steps = max(math.ceil(_STEPS_PER_DECADE * decades - 1e-9), 1)
        return np.geomspace(self.lowest_density, self.highest_density, n_steps + 1)

    def population(
        self, field: str, min_energy_eev: float, matter: Matter | None = None
    ) -> Population:
        """Return the scenario. The list's energies and exposure take the place of its own."""
        shared = {setting.name for setting in fields(Population)}
        assumed = {k: v for k, v in vars(self).items() if k in shared and v is not None}
        return Population(field=field, min_energy_eev=min_energy_eev, matter=matter, **assumed)
