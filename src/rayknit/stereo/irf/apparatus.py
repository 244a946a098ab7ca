"""The array, the site and the reconstruction that responses hold for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.stored import read_estimates, stored_methods
from rayknit.stereo.events.site import Site
from rayknit.stereo.io.origin import Origin, read_origin
from rayknit.stereo.io.reader import EventFile

NEEDED = ("reco_alt", "reco_az", "reco_energy", "gh_score")
# Surveys and simulations of one array differ by metres, which no response feels.
SAME_PLACE_M, _SAME_MIRROR = 5.0, 0.05


@dataclass(frozen=True)
class Apparatus:
    """What made a file's reconstructed events, but for the pointing.

    Attributes
    ----------
    origin
        None for a reconstruction that is not rayknit's.
    position_m, mirror_area_m2
        Of the telescopes that take part.
    """

    origin: Origin | None
    site: Site
    position_m: tuple[tuple[float, ...], ...]
    mirror_area_m2: tuple[float, ...]

    @classmethod
    def of(cls, file: EventFile, prefixes: Sequence[str]) -> "Apparatus":
        """Describe the DL2 tables of these prefixes."""
        origin, array = read_origin(file, prefixes), file.array
        used = np.isin(array.tel_id, origin.telescopes if origin else array.tel_id)
        places = tuple(map(tuple, array.position_m[used].round(2).tolist()))
        return cls(origin, file.site, places, tuple(array.mirror_area_m2[used].round(2).tolist()))

    def difference(self, other: "Apparatus") -> str | None:
        """Say how two differ, in words that follow "they were made with".

        Optical efficiencies do not count: correcting for them makes runs like the simulation.
        """
        if self.origin and other.origin:
            if difference := self.origin.difference(other.origin, efficiency=False):
                return difference
        elif self.origin or other.origin:
            names = (
                o.model if o else "one that is not recorded" for o in (self.origin, other.origin)
            )
            return f"different models: {' and '.join(names)}"
        if difference := self.site.difference(other.site):
            return f"two sites: {difference}"
        ours, theirs = (np.sort(a.position_m - np.mean(a.position_m, 0), 0) for a in (self, other))
        mirrors, others = (np.sort(a.mirror_area_m2) for a in (self, other))
        if not (
            ours.shape == theirs.shape
            and np.allclose(ours, theirs, atol=SAME_PLACE_M)
            and np.allclose(mirrors, others, rtol=_SAME_MIRROR)
        ):
            return "different arrays: the telescopes' places or mirrors differ"
        return None


def complete_methods(files: Sequence[EventFile], named: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return those of the `stored_methods` that give direction, energy and gammaness."""
    return {
        name: prefixes
        for name, prefixes in stored_methods(files, named).items()
        if set(NEEDED) <= set(read_estimates(files[0], prefixes).colnames)
    }


def choose_method(files: Sequence[EventFile], wanted: str | None) -> tuple[str, list[str]]:
    """Return the name and the tables of the `wanted` complete method, or of the only one."""
    complete = complete_methods(files, [wanted] if wanted and "=" in wanted else [])
    name = wanted.partition("=")[0].strip() if wanted else next(iter(complete), None)
    if name in complete and (wanted or len(complete) == 1):
        return name, complete[name]
    tables = ", ".join(prefix for own in stored_methods(files).values() for prefix in own) or "none"
    raise InputError(
        "One method must give direction, energy and gammaness. "
        + (f"These do: {', '.join(complete)}. Name one with --method. " if complete else "")
        + f"The files' DL2 tables are: {tables}. Add some with 'rayknit stereo apply', or group "
        "three with --method NAME=PREFIX,PREFIX,PREFIX."
    )
