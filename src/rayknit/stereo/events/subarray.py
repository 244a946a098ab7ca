"""Which telescopes take part, how many an event needs, and how much light each one collects."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import Array, Events
from rayknit.stereo.events.selection import MIN_IMAGES

#: Ids, as numbers or as text such as ``"1-4,19"``.
Telescopes = Iterable[int | str] | int | str
#: One factor for all, factors by id, or text such as ``"0.9,1=0.8"``.
Efficiency = float | Mapping[int, float] | Iterable[str] | str

#: Beyond these, the trigger and the cleaning keep other showers, and no factor makes up for that.
EFFICIENCY_LIMITS = 0.5, 1.5
# ctapipe stores a telescope's id in 16 bits.
_LARGEST_ID = 2**16 - 1


@dataclass(frozen=True)
class Subarray:
    """A choice of telescopes. Make it with `changed`, which checks the values.

    Attributes
    ----------
    telescopes
        Ascending ids. None stands for all of a file's.
    min_telescopes
        The number of good images that an event needs. None leaves it to `least`.
    efficiency, efficiencies
        The light that a telescope collects, as a share of the simulation's: for all telescopes,
        and as pairs of an id and a share for those that differ.
    """

    telescopes: tuple[int, ...] | None = None
    min_telescopes: int | None = None
    efficiency: float = 1.0
    efficiencies: tuple[tuple[int, float], ...] = ()

    def changed(
        self,
        telescopes: Telescopes | None = None,
        min_telescopes: int | None = None,
        efficiency: Efficiency | None = None,
    ) -> "Subarray":
        """Return the choice with those values replaced that are not None."""
        new = self if telescopes is None else replace(self, telescopes=telescope_ids(telescopes))
        if min_telescopes is not None:
            if not isinstance(min_telescopes, Integral) or min_telescopes < 1:
                raise InputError(
                    f"--min-telescopes must be a whole number from 1 on, not {min_telescopes!r}."
                )
            new = replace(new, min_telescopes=int(min_telescopes))
        if efficiency is not None:
            common, own = _efficiencies(efficiency)
            new = replace(new, efficiency=common, efficiencies=tuple(sorted(own.items())))
        if new.telescopes is not None:
            new._check_ids(new.telescopes, "--telescopes")
        return new

    def _check_ids(self, ids: tuple[int, ...], where: str) -> None:
        if len(ids) < (self.min_telescopes or 1):
            raise InputError(
                f"An event needs {self.min_telescopes} telescopes, and {where} has only "
                f"{describe_telescopes(ids)}."
            )
        if strays := [tel_id for tel_id, _ in self.efficiencies if tel_id not in ids]:
            raise InputError(
                f"--efficiency names telescope {describe_telescopes(strays)}, and {where} has "
                f"{describe_telescopes(ids)}."
            )

    def ids_in(self, array: Array, where: str = "the array") -> tuple[int, ...]:
        """Return the ids that take part, and refuse a choice that does not fit the array."""
        present = tuple(sorted(array.tel_id.tolist()))
        if absent := set(self.telescopes or ()) - set(present):
            raise InputError(
                f"Telescope {describe_telescopes(absent)} is chosen, by --telescopes or by the "
                f"model's training, but {where} has {describe_telescopes(present)}."
            )
        if self != Subarray():
            self._check_ids(self.telescopes or present, where)
        return self.telescopes or present

    def least(self, array: Array) -> int:
        """Return the good images that an event needs: by default two, or one of one telescope."""
        return self.min_telescopes or min(MIN_IMAGES, len(self.ids_in(array)))

    def takes_part(self, array: Array) -> np.ndarray:
        """Mark the chosen telescopes, (n_telescopes,)."""
        return np.isin(array.tel_id, self.ids_in(array))

    def of(self, events: Events) -> Events:
        """Return all the events, with the images of the chosen telescopes alone."""
        chosen = self.takes_part(events.array)[events.telescope]
        return events if chosen.all() else events.select(slice(None), chosen)

    def efficiency_of(self, ids: Iterable[int]) -> np.ndarray:
        """Return the efficiency of some telescopes."""
        own = dict(self.efficiencies)
        return np.array([own.get(tel_id, self.efficiency) for tel_id in ids], float)


def _words(given: object) -> list[str]:
    parts = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    text = re.sub(r"\s*([-=])\s*", r"\1", " ".join(map(str, parts)))
    return text.replace(",", " ").split()


def telescope_ids(given: Telescopes) -> tuple[int, ...]:
    """Return the ascending ids of numbers, and of ranges such as ``1-4``."""
    ids: set[int] = set()
    for word in _words(given) or [""]:
        ends = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", word)
        if not ends or not int(ends[1]) <= int(ends[2] or ends[1]) <= _LARGEST_ID:
            raise InputError(
                f"'{word}' is no telescope id. Give ids or ranges of them, as in 1-4,19."
            )
        ids.update(range(int(ends[1]), int(ends[2] or ends[1]) + 1))
    return tuple(sorted(ids))


def describe_telescopes(ids: Iterable[int]) -> str:
    """Write ids as `telescope_ids` reads them."""
    ordered = np.array(sorted(ids))
    runs = np.split(ordered, np.flatnonzero(np.diff(ordered) != 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _efficiencies(given: Efficiency) -> tuple[float, dict[int, float]]:
    """Return the efficiency of all telescopes, and those of the ones that are named."""
    if isinstance(given, Mapping):
        words = [f"{ids}={share}" for ids, share in given.items()]
    else:
        words = [str(given)] if isinstance(given, Real) else _words(given) or [""]
    found: dict[int | None, float] = {}
    for word in words:
        ids, named, number = word.rpartition("=")
        share = float(number) if re.fullmatch(r"[0-9]+\.?[0-9]*|\.[0-9]+", number) else np.nan
        if not EFFICIENCY_LIMITS[0] <= share <= EFFICIENCY_LIMITS[1]:
            raise InputError(
                "An efficiency is the share of the simulation's light, from {} to {}, as in 0.9 "
                "for all telescopes or 1-4=0.8 for some; not '{}'.".format(*EFFICIENCY_LIMITS, word)
            )
        for key in telescope_ids(ids) if named else [None]:
            if found.setdefault(key, share) != share:
                which = "all telescopes" if key is None else f"telescope {key}"
                raise InputError(
                    f"--efficiency gives {which} both {found[key]} and {share}. Name telescopes "
                    "as in 1=0.8,2=0.9."
                )
    own = {key: share for key, share in found.items() if key is not None}
    return found.get(None, 1.0), own
