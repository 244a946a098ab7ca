"""What `dipole` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rayknit.core.summary import Summarised
from rayknit.sky.inference.common_band import CommonBand
from rayknit.sky.inference.large_scale.estimates import Estimate
from rayknit.sky.inference.large_scale.measurement import FirstHarmonic, Measurement, Multipoles
from rayknit.sky.inputs import Dataset
from rayknit.sky.physics.dipole import Dipole


@dataclass(frozen=True, repr=False, eq=False)
class DipoleResult(Summarised):
    """What `dipole` found. Amplitudes are shares of the mean flux.

    Attributes
    ----------
    data, event_weights
        The lists at or above the threshold, and each event's weight; their mean in a list is 1.
    overall, bins
        The measurement of all events, and of each range of energies.
    azimuth_dipoles
        For each list, d_z from the first harmonic in azimuth, or None without zenith angles.
    common_bands
        How the lists agree where their fields of view overlap.
    notes
        What the reader has to know.
    """

    data: Dataset
    event_weights: np.ndarray
    overall: Measurement
    bins: tuple[Measurement, ...]
    azimuth_dipoles: tuple[Estimate | None, ...]
    common_bands: tuple[CommonBand, ...]
    notes: tuple[str, ...]
    provenance: dict[str, Any]

    @property
    def n_events(self) -> int:
        """The number of events used."""
        return len(self.data)

    @property
    def first_harmonic(self) -> FirstHarmonic:
        """That of all events."""
        return self.overall.first_harmonic

    @property
    def p_value(self) -> float:
        """The chance of as large a first harmonic in right ascension, under isotropy."""
        return self.first_harmonic.test.p_value

    @property
    def significance(self) -> float:
        """The one-sided Gaussian significance of `p_value`."""
        return self.first_harmonic.test.significance

    @property
    def dipole_fit(self) -> Multipoles | None:
        """The fit of a dipole alone, with its errors; None if `notes` say why there is none."""
        return self.overall.dipole

    @property
    def quadrupole_fit(self) -> Multipoles | None:
        """The fit of a dipole and a quadrupole together, or None."""
        return self.overall.quadrupole

    @property
    def dipole(self) -> Dipole | None:
        """The dipole of `dipole_fit`, as the `null` of a search takes it."""
        return None if self.dipole_fit is None else Dipole.from_vector(self.dipole_fit.vector)

    def summary(self) -> tuple[str, dict[str, str]]:
        harmonic = self.first_harmonic
        lines = {
            "events": f"{self.n_events:,}, {self.overall.range_in_words}",
            "exposure": self.data.exposure.name,
            "first harmonic in RA": f"{harmonic.amplitude}, phase {harmonic.phase}",
            "its p-value": str(harmonic.test),
        }
        if fit := self.dipole_fit:
            lines["dipole"] = f"{fit.amplitude}, p-value {fit.test}"
            lines["towards"] = f"RA {fit.ra}, Dec {fit.dec}"
            lines["d_x, d_y, d_z"] = ", ".join(map(str, fit.components.values()))
        if any(self.azimuth_dipoles):
            lines["d_z from azimuths"] = "; ".join(str(d or "none") for d in self.azimuth_dipoles)
        if fit := self.quadrupole_fit:
            lines["quadrupole"] = f"{fit.quadrupole_amplitude}, p-value {fit.test}"
            lines["dipole beside it"] = f"{fit.amplitude}, RA {fit.ra}, Dec {fit.dec}"
        for one in self.bins:
            harmonic = one.first_harmonic
            lines[one.range_in_words] = (
                f"{one.n_events:,} events; first harmonic {harmonic.amplitude}, "
                f"local p-value {harmonic.test}"
            )
        return f"Large-scale anisotropy of {self.data.events.name}", lines
