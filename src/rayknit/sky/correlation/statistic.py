"""The catalogue likelihood as a test."""

import copy
import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from rayknit.core.parallel import Workers
from rayknit.core.summary import Summarised
from rayknit.output import digest
from rayknit.sky.classical.scan import span
from rayknit.sky.correlation.assumptions import NO_FIELD, Assumptions
from rayknit.sky.correlation.fit import BestFit, Fit
from rayknit.sky.correlation.flux import ANGLES_DEG
from rayknit.sky.correlation.likelihood import log_ratios, statistic_of
from rayknit.sky.correlation.objects import Objects
from rayknit.sky.correlation.signal import Signal
from rayknit.sky.correlation.tilt import Tilt
from rayknit.sky.inputs import (
    Catalogue,
    ObservatoryLike,
    TableLike,
    get_observatory,
    read_catalogue,
)
from rayknit.sky.inputs.arrays import checked_skies
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.simulate import Isotropic, Null
from rayknit.sky.skies import Description, Skies

log = logging.getLogger(__name__)

_EVENTS_PER_PIECE = 200_000


class Correlation(Summarised):
    """The likelihood that a share of the events comes from a catalogue. It is a `Statistic`.

    An event's density is (1 - f) times the null's plus f times the catalogue's, both times the
    exposure. With ``field="none"`` each object is a Fisher distribution, and the statistic is
    Auger's TS, maximised over f and the angle (ApJ 935, 170). Otherwise each object goes through
    each field at each event's energy, and the TS is twice the logarithm of the mean over the
    fields of the highest likelihood ratio.

    Parameters
    ----------
    catalogue
        A `Catalogue`, or a table for `read_catalogue`.
    field
        ``"all"`` for the nine Galactic fields and no coherent deflection, ``"none"``, a field's
        name, or a list of names.
    weights : str
        ``"flux"`` for the fluxes or magnitudes, ``"equal"``, or ``"candle"`` for 1 / distance².
    attenuation : str, float or Universe
        ``"auger"`` for the energy losses of the nuclei in Auger's combined fit, a `Universe` for
        other sources, a length L in Mpc for exp(-d / L), or ``"none"``.
    min_distance_mpc, max_distance_mpc : float
        Objects outside are left out. By default, those of the Local Group: within 1 Mpc.
    composition : str or Composition
        What goes through the fields, as for `TrackedSources`. By default ``"heavy"``: nitrogen,
        with silicon taking over at 60 EeV.
    smearing_deg : float
        A blur by extragalactic fields, per axis at 10 EV.
    """

    name = "correlation"

    def __init__(
        self, catalogue: TableLike | Catalogue, field: str | list[str] = "all", **assumptions: Any
    ) -> None:
        self.assumed = Assumptions(field, **assumptions)  # type: ignore[arg-type]
        self.catalogue = read_catalogue(catalogue)
        self.objects = objects = Objects.chosen(self.catalogue, self.assumed)
        for note in objects.notes:
            log.warning(note)
        arrays = objects.directions, objects.brightness, objects.distance_mpc
        self.signal = Signal(objects, self.assumed, digest([*arrays, self.assumed]))
        self.thresholds_eev: tuple[float, ...] = ()

    @property
    def fingerprint(self) -> str:
        """A hash of the objects, the settings and the ways that are tried."""
        return digest([self.signal.fingerprint, [*self.signal.priors.items()], self.thresholds_eev])

    @property
    def description(self) -> Description:
        """What a search and its report say about it."""
        fields = [name for name in self.assumed.field if name != NO_FIELD]
        method = f"It fits the share of the events that comes from {self._objects_in_words}, "
        scanned = [f"angles from {ANGLES_DEG[0]:g}° to {ANGLES_DEG[-1]:g}°"]
        if fields:
            named = fields[0] if len(fields) == 1 else f"{len(fields)} Galactic fields"
            method += f"sent through {named}"
            method += " or only blurred" * (NO_FIELD in self.assumed.field) + "."
            scanned = [f"{named} at three strengths"]
            scanned += ["blurs with no field"] * (NO_FIELD in self.assumed.field)
        else:
            method += "each blurred by one Fisher distribution, as in Auger's likelihood."
        scanned += (
            span(self.thresholds_eev, "energy thresholds", " EeV") if self.thresholds_eev else []
        )
        lowest = min(self.thresholds_eev, default=None)
        return Description(method, ("the signal fraction", *scanned), lowest)

    @property
    def _objects_in_words(self) -> str:
        n_objects, source = len(self.objects.indices), self.catalogue.source
        return f"{n_objects:,} object{'s' * (n_objects > 1)}" + (
            f" of {source.name}" if source else ""
        )

    def scanning(self, thresholds_eev: tuple[float, ...]) -> "Correlation":
        """Return the test that takes the highest TS of these thresholds."""
        test = copy.copy(self)
        test.thresholds_eev = tuple(sorted(set(map(float, thresholds_eev))))
        return test

    def evaluate(self, skies: Skies, exposure: Exposure) -> Tensor:
        """Return the TS of each sky, ``(n_skies,)``."""
        ratios = log_ratios(self.signal, skies, exposure, self.thresholds_eev)
        return statistic_of(self.signal, ratios).amax(dim=1)

    def tilt(self, null: Null, score: float, smallest_p_value: float) -> Tilt | None:
        """Return skies that lean to scores up to `score`, if the null's events are independent."""
        if type(null) is not Isotropic:
            return None
        return Tilt(self.signal, null, self.thresholds_eev, score, smallest_p_value)

    def fit(self, sky: Skies, exposure: Exposure) -> Fit:
        """Fit one sky."""
        return Fit(self.signal, sky, exposure, self.thresholds_eev)

    def describe(self, skies: Skies, exposure: Exposure) -> list[BestFit]:
        """Return each sky's best threshold, and its fit there."""
        return [self.fit(skies[i : i + 1], exposure).best for i in range(len(skies))]

    def score(
        self, directions: ArrayLike, energies: ArrayLike, observatory: ObservatoryLike
    ) -> np.ndarray:
        """Return the TS of skies, ``(n_skies,)``. The arguments are those of `Model.score`."""
        site = get_observatory(observatory)
        skies = checked_skies(directions, energies, None, site)
        self.evaluate(skies[:1], site.exposure)  # The maps are made on all cores.
        size = max(_EVENTS_PER_PIECE // skies.n_events, 1)
        parts = Workers().map(
            lambda start: self.evaluate(skies[start : start + size], site.exposure).numpy(),
            range(0, len(skies), size),
            "Scoring",
        )
        return np.concatenate(parts).astype(float)

    def summary(self) -> tuple[str, dict[str, str]]:
        assumed, catalogue = self.assumed, self.catalogue
        weights = {"equal": "equal", "candle": "1 / distance²"}.get(assumed.weights)
        length = self.objects.attenuation
        attenuation = f"exp(-d / {length:g} Mpc)" if isinstance(length, float) else repr(length)
        if length is None or assumed.attenuation == "auger":
            attenuation = "none" if length is None else "the nuclei of Auger's combined fit"
        if length is not None:
            attenuation += f"; distances from {', '.join(map(repr, catalogue.distance_columns))}"
        return f"Correlation with {self._objects_in_words}", {
            "weights": weights or f"from {catalogue.flux_column!r}",
            "attenuation": attenuation,
            "fields": ", ".join(assumed.field),
        }
