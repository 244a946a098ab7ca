"""Reads the events of ctapipe's DL1 and DL2 files, in chunks."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.events import batch, frames
from rayknit.stereo.events.batch import EventIndex, Events, Truth, describe_ids
from rayknit.stereo.events.domain import Cleaning, distinct_pointings
from rayknit.stereo.io.images import PixelReader
from rayknit.stereo.io.instrument import read_array, read_site
from rayknit.stereo.io.matching import KEYS, Cursor, check_distinct, check_whole, ids_of, masks_of
from rayknit.stereo.io.pointing import find_pointing
from rayknit.stereo.io.tables import Table, TableFile, text_attribute

TRIGGER = "dl1/event/subarray/trigger"
IMAGES = "dl1/event/telescope/parameters"
SHOWERS = "simulation/event/subarray/shower"
DL2 = "dl2/event/subarray"
PROVENANCE = "rayknit/provenance"
TRAINING_SHOWERS = "rayknit/training_showers"
CHUNK_SIZE = 10_000

_MAJOR_VERSIONS = range(5, 8)
# ctapipe 0.21 brought this data model, and with it an h_max above sea level.
_SEA_LEVEL_VERSION = (5, 1, 0)


class EventFile(TableFile):
    """A ctapipe file, opened for reading. Use it in a ``with`` block.

    Attributes
    ----------
    version
        The data model's, such as ``(7, 1, 0)``.
    array, site
        The telescopes, and where they stand.
    """

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        with ExitStack() as failing:
            failing.push(self)
            try:
                self.version = self._read_version()
                if not (trigger := self.find(TRIGGER)):
                    raise InputError(f"{self.path} is empty: it has no events in /{TRIGGER}.")
                self._trigger = trigger.require(*KEYS, "time", "tels_with_trigger")
                self.array = read_array(self, masks_of(trigger.read(0, 1)).size)
                self.site = read_site(self)
                check_distinct(trigger)
            except (KeyError, RuntimeError, OSError) as error:
                raise InputError(f"{self.path} is damaged ({error}).") from None
            failing.pop_all()

    def __len__(self) -> int:
        return len(self._trigger)

    @property
    def has_truth(self) -> bool:
        """Whether the file says what was simulated."""
        return SHOWERS in self

    @cached_property
    def simulated_hadrons(self) -> bool:
        """Whether the file is a simulation of protons or nuclei alone."""
        showers, name = self.find(SHOWERS), "true_shower_primary_id"
        if not showers or name not in showers.names:
            return False
        blocks = chain([showers.read(0, 1)], showers.blocks())
        return all((rows[name] >= batch.FIRST_HADRON_ID).all() for rows in blocks)

    def provenance(self) -> dict[str, Any] | None:
        """Return how rayknit made this file, if it did."""
        return json.loads(self._file[PROVENANCE][()]) if PROVENANCE in self else None

    def training_showers(self) -> np.ndarray:
        """Return the fingerprints of the showers that the models applied here were trained on."""
        return self._file.get(TRAINING_SHOWERS, np.empty(0, np.uint64))[()]

    def keys(self) -> tuple[np.ndarray, np.ndarray]:
        """Return every event's ``obs_id`` and ``event_id``."""
        return ids_of(self._trigger.read())

    def is_shower(self) -> np.ndarray:
        """Return `Events.is_shower` for every event, without reading the images."""
        return batch.is_shower(_event_types(self._trigger.read()))

    def truth(self) -> Truth:
        """Return what was simulated for every event, without reading the images."""
        return _truth(self._showers(), EventIndex(*self.keys()), self._trigger.read(), last=True)

    def pointings(self) -> np.ndarray:
        """Return the distinct altitudes and azimuths, (n, 2), at which telescopes saw showers."""
        found = [distinct_pointings(angles) for _, angles in self._shower_pointings()]
        return distinct_pointings(np.concatenate([np.empty((0, 2)), *found]))

    def event_pointings(self) -> np.ndarray:
        """Return the mean altitude and azimuth, (n_events, 2), of each shower's telescopes."""
        sums = np.zeros((len(self), 3))
        for rows, angles in self._shower_pointings():
            sums[rows] += frames.frame_at(*angles.T)[:, 2]
        return np.where(sums.any(1, keepdims=True), np.column_stack(frames.alt_az(sums)), np.nan)

    def _shower_pointings(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the rows of showers that one telescope saw, and where it is known to point."""
        start = 0
        for rows in self._trigger.blocks():
            masks = masks_of(rows) & batch.is_shower(_event_types(rows))[:, None]
            for telescope in np.flatnonzero(masks.any(0)):
                pointing = find_pointing(self, self.array.tel_id[telescope])
                seen = np.flatnonzero(masks[:, telescope])
                angles = pointing(ids_of(rows[seen])[0], self._trigger.seconds(rows[seen]))
                known = np.isfinite(angles).all(1)
                yield start + seen[known], angles[known]
            start += len(rows)

    def above_sea_level(
        self, h_max_m: np.ndarray, alt_deg: np.ndarray, az_deg: np.ndarray, core_m: np.ndarray
    ) -> np.ndarray:
        """Return HillasReconstructor's ``h_max`` as a height above sea level, in any data model.

        Up to ctapipe 0.20 it was the distance from the array's centre to that point of the axis.
        """
        if self.version >= _SEA_LEVEL_VERSION:
            return h_max_m
        if self.site.altitude_m is None:
            raise InputError(f"{self.path} has h_max above its site, and no site altitude.")
        alt, az = np.radians(alt_deg), np.radians(az_deg)
        ahead = np.cos(alt) * (core_m[:, 0] * np.cos(az) - core_m[:, 1] * np.sin(az))
        along = np.sqrt((h_max_m**2 - (core_m**2).sum(1) + ahead**2).clip(0)) - ahead
        return along * np.sin(alt) + self.site.altitude_m

    def read(self, truth: bool = False, cleaning: Cleaning | None = None) -> Events:
        """Return all the events. See `chunks`."""
        return Events.concatenate(list(self.chunks(truth=truth, cleaning=cleaning)))

    def chunks(
        self, size: int = CHUNK_SIZE, truth: bool = False, cleaning: Cleaning | None = None
    ) -> Iterator[Events]:
        """Yield the events in the order of the trigger table, `size` at a time.

        With a model's `cleaning` they have the pixels that this model reads.
        """
        if size < 1:
            raise InputError(f"The chunk size must be at least 1, not {size}.")
        cursors = {index: Cursor(table) for index, table in self.image_tables().items()}
        showers = self._showers() if truth else None
        pixels = cleaning and PixelReader(self, self.array, cleaning)
        pointings = {index: find_pointing(self, self.array.tel_id[index]) for index in cursors}
        for start in range(0, len(self), size):
            trigger, last = self._trigger.read(start, start + size), start + size >= len(self)
            (obs_id, event_id), types = ids_of(trigger), _event_types(trigger)
            index, seconds = EventIndex(obs_id, event_id), self._trigger.seconds(trigger)
            expected, shower, parts = masks_of(trigger).sum(0), batch.is_shower(types), []
            for telescope, cursor in cursors.items():
                rows, event = cursor.take(index, int(expected[telescope]), last)
                angles = pointings[telescope](obs_id[event], seconds[event])
                if (unknown := event[np.isnan(angles[:, 0] + angles[:, 1]) & shower[event]]).size:
                    raise InputError(
                        f"The pointing of telescope {self.array.tel_id[telescope]} in {self.path} "
                        f"does not cover {describe_ids(obs_id[unknown], event_id[unknown])}."
                    )
                table = cursor.table
                values = batch.parameter_rows(len(rows), table.names, partial(table.convert, rows))
                parts.append((event, np.full(len(event), telescope), angles, values))
            images = batch.ordered_images(
                self.array, *map(np.concatenate, zip(*parts, strict=True))
            )
            known = _truth(showers, index, trigger, last) if showers else None
            origin = self.site, self.simulated_hadrons
            events = Events(self.array, obs_id, event_id, *images, known, seconds, types, *origin)
            yield replace(events, pixels=pixels.read(events)) if pixels else events

    def image_tables(self) -> dict[int, Table]:
        """Return the image parameters by each telescope's row in `array`, or refuse the file."""
        indices = {f"tel_{tel_id:03d}": index for index, tel_id in enumerate(self.array.tel_id)}
        names = self.children(IMAGES)
        if strays := [name for name in names if name not in indices]:
            raise InputError(
                f"/{IMAGES} of {self.path} has tables for no telescope of its array: "
                f"{', '.join(strays)}. One table for each telescope id is needed."
            )
        tables = {i: self.table(f"{IMAGES}/{name}") for name, i in indices.items() if name in names}
        tables = {index: table for index, table in tables.items() if len(table)}
        if not tables:
            levels = text_attribute(self._file, "CTA PRODUCT DATA LEVELS") or "none"
            raise InputError(
                f"{self.path} has no DL1 image parameters (its data levels: {levels}). "
                "Make them with ctapipe-process --write-parameters."
            )
        for table in tables.values():
            if "hillas_fov_lon" not in table.names and "camera_frame_hillas_x" in table.names:
                raise InputError(
                    f"{self.path} has its image parameters in the camera frame. Process it again "
                    "with ImageProcessor.use_telescope_frame=True, which is ctapipe's default."
                )
        check_whole(self._trigger, tables)
        return tables

    def _showers(self) -> Cursor:
        if not self.has_truth:
            raise InputError(f"{self.path} holds no simulation truth (/{SHOWERS}).")
        return Cursor(self.table(SHOWERS))

    def _read_version(self) -> tuple[int, ...]:
        text = text_attribute(self._file, "CTA PRODUCT DATA MODEL VERSION") or ""
        if not (match := re.fullmatch(r"v(\d+)\.(\d+)\.(\d+)", text)):
            raise InputError(f"{self.path} is not a ctapipe file: it names no data model version.")
        version = tuple(map(int, match.groups()))
        if version[0] not in _MAJOR_VERSIONS:
            old = version[0] < _MAJOR_VERSIONS[0]
            raise InputError(
                f"{self.path} has data model {text}, which is too {'old' if old else 'new'}: "
                "rayknit reads v5 to v7. "
                + ("Process it again with ctapipe 0.17 or later." if old else "Upgrade rayknit.")
            )
        return version


def _event_types(trigger: np.ndarray) -> np.ndarray:
    stated = "event_type" in (trigger.dtype.names or ())
    return trigger["event_type"].astype(int) if stated else np.full(len(trigger), batch.SHOWER_TYPE)


def _truth(showers: Cursor, index: EventIndex, trigger: np.ndarray, last: bool) -> Truth:
    """Return the truth of some events. Those that are no showers may have none, and get NaN."""
    rows, event = showers.take(index, len(trigger), last)
    missing = np.delete(trigger, event)
    if len(missing := missing[batch.is_shower(_event_types(missing))]):
        ids = describe_ids(*ids_of(missing))
        raise InputError(f"{showers.table.label} does not follow the trigger table at {ids}.")

    def column(name: str, unit: str | None = None) -> np.ndarray:
        values = np.full(len(trigger), np.nan)
        values[event] = showers.table.convert(rows, f"true_{name}", unit)
        return values

    energy, primary_id = column("energy", "TeV"), np.nan_to_num(column("shower_primary_id"))
    return Truth(
        energy,
        column("alt", "deg"),
        column("az", "deg"),
        np.stack([column("core_x", "m"), column("core_y", "m")], axis=1),
        primary_id.astype(int),
        batch.fingerprint(energy, column("h_first_int", "m"), column("x_max"), primary_id),
    )
