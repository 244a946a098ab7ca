"""Counts what became of a file's images, so that none is dropped in silence."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import PARAMETERS, Events
from rayknit.stereo.events.encoding import Encoding
from rayknit.stereo.events.selection import CUT_COLUMNS, enough_images

log = logging.getLogger(__name__)

# An event is lost with its images: 2% of them, at random, take 2% of the gamma rays away.
_LARGEST_DAMAGED_SHARE = 0.02
# So few images say nothing about a share.
_FEW = 10


class ImageCounts:
    """The number of images by their fate, and by the column that they lack."""

    def __init__(self, preset: str) -> None:
        self._preset = preset
        self.fates: Counter[str] = Counter()
        self._lacking: Counter[str] = Counter()
        self._n_damaged, self._enough = 0, ""

    def add(self, events: Events, encoding: Encoding) -> None:
        """Count a batch."""
        measured = ~np.isnan(events.column("hillas_intensity"))
        undecided = measured & np.isnan([events.column(name) for name in CUT_COLUMNS]).any(0)
        chosen = encoding.subarray.takes_part(events.array)[events.telescope]
        shower = events.is_shower[events.event] & chosen
        self._enough = enough_images(encoding.subarray.least(events.array))
        broken = shower & (undecided | (encoding.candidates & ~encoding.usable))
        whole = shower & measured & ~broken
        fates = {
            **({"of other telescopes": ~chosen} if encoding.subarray.telescopes else {}),
            "of events that are no showers": chosen & ~shower,
            "without parameters": shower & ~measured,
            "below the cuts": whole & ~encoding.candidates,
            "with a missing or impossible value": broken,
            f"in events without {self._enough}": whole & encoding.usable & ~encoding.images,
            "used": whole & encoding.images,
        }
        self.fates.update({fate: int(mask.sum()) for fate, mask in fates.items()})
        columns = encoding.inputs.columns
        lacks = np.isnan(events.parameters[broken][:, [PARAMETERS.index(n) for n in columns]])
        self._lacking.update(dict(zip(columns, lacks.sum(0).tolist(), strict=True)))
        # core_psi is missing by design wherever HillasReconstructor left an image out.
        by_design = (lacks == np.equal(columns, "core_psi")).all(1) & lacks.any(1)
        self._n_damaged += int((~by_design).sum())

    def report(self, path: Path) -> None:
        """Refuse a file in which many images lack a value that is needed; warn if a few do."""
        *_, broken, alone, used = self.fates.values()
        lacking, damaged = +self._lacking, self._n_damaged
        absent = [name for name, count in lacking.items() if count == broken]
        if absent and not alone + used and (broken > _FEW or damaged):
            raise InputError(
                f"The images of {path} lack {', '.join(absent)}, which the preset "
                f"'{self._preset}' needs."
            )
        columns = ", ".join(f"{name} in {count}" for name, count in lacking.most_common(4))
        cause = "a missing or impossible value" + (f" ({columns})" if columns else "")
        if damaged > max(_FEW, _LARGEST_DAMAGED_SHARE * (broken + alone + used)):
            raise InputError(
                f"{damaged} of the {broken + alone + used} bright images of {path} have {cause}. "
                f"Beyond {_LARGEST_DAMAGED_SHARE:.0%}, the events lost with them would bias a flux."
            )
        if damaged:
            log.warning("%d images of %s are left out for %s.", broken, path.name, cause)
        if not used:
            log.warning("No event of %s has %s.", path.name, self._enough)
