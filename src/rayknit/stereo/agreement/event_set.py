"""The events of one set of files, as plain columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.evaluation.samples.simulated import IDS_PER_SHOWER, RUNS, lots
from rayknit.stereo.evaluation.samples.stored import read_estimates
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events, scrambled
from rayknit.stereo.events.domain import TelescopeType, type_rows
from rayknit.stereo.events.selection import enough_images, good_images, stereo_events
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.io.origin import read_origin
from rayknit.stereo.io.reader import EventFile

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class EventSet:
    """Events that could be reconstructed, and their good images.

    Attributes
    ----------
    events
        ``shower``, which the uses of a simulated shower share; ``pointing_deg``; ``light``, the
        images' photoelectrons; ``centroid_deg``, their mean centroid's distance from the axis;
        ``multiplicity``; and what the files have of outputs and of truth.
    images
        ``event``, the row in `events`; ``tel_id``; ``type``; and ``parameters``.
    """

    events: Columns
    images: Columns

    def __len__(self) -> int:
        return len(self.events["shower"])

    @property
    def has_truth(self) -> bool:
        """Whether all the files are simulations."""
        return "true_energy" in self.events

    def select(self, keep: np.ndarray) -> "EventSet":
        """Keep the events in a mask."""
        images = {name: column[keep[self.images["event"]]] for name, column in self.images.items()}
        images["event"] = (np.cumsum(keep) - 1)[images["event"]]
        return EventSet({name: column[keep] for name, column in self.events.items()}, images)

    @classmethod
    def join(cls, parts: Sequence["EventSet"]) -> "EventSet":
        """Put sets one after the other, with the columns that all have."""

        def joined(tables: list[Columns]) -> Columns:
            common = [name for name in tables[0] if all(name in table for table in tables)]
            return {name: np.concatenate([table[name] for table in tables]) for name in common}

        starts = np.cumsum([0, *map(len, parts)])
        pairs = zip(parts, starts, strict=False)
        images = [part.images | {"event": part.images["event"] + start} for part, start in pairs]
        return cls(joined([part.events for part in parts]), joined(images))


def read_set(
    files: Sequence[EventFile],
    prefixes: Sequence[str],
    types: Sequence[TelescopeType],
    max_events: int,
) -> EventSet:
    """Read the events of the telescopes that `apply` used, with the outputs in these DL2 tables.

    Of more than `max_events` triggers, a random share of the showers is kept.
    """
    share, parts = max_events / max(sum(map(len, files)), 1), []
    for file in files:
        origin, start = read_origin(file, prefixes), 0
        subarray = origin.subarray if origin else Subarray()
        outputs = read_estimates(file, prefixes)
        for events in file.chunks(truth=file.has_truth):
            rows = start + np.arange(len(events))
            start, events = start + len(events), subarray.of(events)
            good = good_images(events)
            keep = stereo_events(events, good, subarray.least(file.array))
            shower = _showers(events, RUNS in file)
            if (keep := keep & (lots(shower, 0) < share)).any():
                own = {name: np.asarray(outputs[name])[rows[keep]] for name in outputs.colnames}
                own["shower"] = shower[keep]
                parts.append(_described(events.select(keep, good), own, types))
    if not parts:
        names = ", ".join(str(file.path) for file in files)
        raise InputError(f"No event in {names} has {enough_images(subarray.least(file.array))}.")
    return EventSet.join(parts)


def _showers(events: Events, is_simulated: bool) -> np.ndarray:
    """Tell showers by their truth, or else by their numbers. An observed event is its own."""
    if events.truth:
        return events.truth.shower
    numbers = (
        (events.event_id // IDS_PER_SHOWER,) if is_simulated else (events.event_id, events.time_s)
    )
    state = np.zeros(len(events), np.uint64)
    for column in events.obs_id, *numbers:
        state = scrambled(state ^ np.nan_to_num(column.astype(float)).view(np.uint64))
    return state


def _described(events: Events, known: Columns, types: Sequence[TelescopeType]) -> EventSet:
    def summed(name: str) -> np.ndarray:
        return np.bincount(events.event, events.column(name))

    counts = np.bincount(events.event)
    axis = frames.event_frames(frames.frame_at(*events.pointing_deg.T), counts)[:, 2]
    columns = known | {
        "pointing_deg": np.column_stack(frames.alt_az(axis)),
        "light": summed("hillas_intensity"),
        "centroid_deg": np.hypot(summed("hillas_fov_lon"), summed("hillas_fov_lat")) / counts,
        "multiplicity": counts,
    }
    if truth := events.truth:
        source = frames.frame_at(truth.alt_deg, truth.az_deg)[:, 2]
        columns["true_energy"], columns["is_gamma"] = truth.energy_tev, truth.primary_id == 0
        columns["true_offset_deg"] = np.degrees(np.linalg.norm(source - axis, axis=1))
        if "reco_alt" in known:
            found = frames.frame_at(known["reco_alt"], known["reco_az"])[:, 2]
            columns["miss_deg"] = np.degrees(np.linalg.norm(source - found, axis=1))
    images = {
        "event": events.event,
        "tel_id": events.array.tel_id[events.telescope],
        "type": type_rows(types, events.array)[events.telescope],
        "parameters": events.parameters,
    }
    return EventSet(columns, images)
