"""The runs of a file: when they are good, how long they were live, and where they point."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import erfa
import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.dl3 import celestial, live_time
from rayknit.stereo.dl3.celestial import Place
from rayknit.stereo.dl3.dl3_settings import Dl3Settings
from rayknit.stereo.events.subarray import describe_telescopes
from rayknit.stereo.io.matching import ids_of, masks_of
from rayknit.stereo.io.pointing import BLOCKS, Pointing, find_pointing
from rayknit.stereo.io.reader import TRIGGER, EventFile
from rayknit.stereo.io.tables import SECONDS_A_DAY

# ctapipe's CoordinateFrameType.
_ALT_AZ, _ICRS, _GALACTIC = range(3)
_TRACK_STEP_S = 1.0
# A telescope that misses showers for less than this is taken to be busy, and not out.
_SHORTEST_ABSENCE_S = 10.0
# Where the median telescope has so many triggers, one that has none was switched off.
_SURE_TRIGGERS = 100


@dataclass(frozen=True)
class Run:
    """One run. Times are seconds of TAI since 1970, and angles are in degrees.

    Attributes
    ----------
    good : (n_intervals, 2)
    lost_s
        The time that is not good, by its cause.
    dead_share, dead_time_is_measured
        The share of the good time that is dead, and whether the trigger times gave it.
    target
        The right ascension and declination that it tracks.
    track : (5, n_samples)
        Time, altitude, azimuth, right ascension and declination, each second of triggered time.
    rows, seconds, event_id
        The showers of the good time in their order of arrival; `rows` is in the trigger table.
    """

    obs_id: int
    producer: str
    place: Place
    telescopes: tuple[int, ...]
    good: np.ndarray
    lost_s: dict[str, float]
    dead_share: float
    dead_time_is_measured: bool
    target: tuple[float, float]
    track: np.ndarray
    rows: np.ndarray
    seconds: np.ndarray
    event_id: np.ndarray

    @property
    def on_time_s(self) -> float:
        return float(np.diff(self.good).sum())

    @property
    def good_track(self) -> np.ndarray:
        return self.track[:, live_time.inside(self.good, self.track[0])]


@dataclass(frozen=True)
class _Block:
    """What the observation block states, or NaN."""

    producer: str = "unknown"
    start: float = np.nan
    stop: float = np.nan
    target: tuple[float, float] = np.nan, np.nan
    drifts: bool = False


class Triggers(NamedTuple):
    """A file's trigger table. `masks`, (n_events, n_telescopes), has the `telescopes` in use."""

    obs_id: np.ndarray
    event_id: np.ndarray
    is_shower: np.ndarray
    seconds: np.ndarray
    masks: np.ndarray
    telescopes: tuple[int, ...]

    @classmethod
    def of(cls, file: EventFile, telescopes: tuple[int, ...]) -> "Triggers":
        if file.has_truth:
            raise InputError(f"{file.path} is a simulation with truth, not an observation.")
        table, ids = file.table(TRIGGER), file.array.tel_id.tolist()
        columns = [ids.index(tel_id) for tel_id in telescopes]
        parts = [
            (*ids_of(rows), table.seconds(rows), masks_of(rows)[:, columns])
            for rows in table.blocks()
        ]
        obs_id, event_id, seconds, masks = map(np.concatenate, zip(*parts, strict=True))
        return cls(obs_id, event_id, file.is_shower(), seconds, masks, telescopes)


def read_runs(file: EventFile, triggers: Triggers, settings: Dl3Settings) -> Iterator[Run | int]:
    """Yield each run that has triggers, or just its number if it is to be skipped."""
    obs_ids, event_id, is_shower, seconds, masks, telescopes = triggers
    place, blocks = _place(file, settings), _blocks(file)
    pointing = cache(partial(find_pointing, file))
    order = np.argsort(obs_ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(obs_ids[order])) + 1):
        if (obs_id := int(obs_ids[rows[0]])) in settings.skip_runs:
            yield obs_id
            continue
        rows = rows[np.argsort(seconds[rows], kind="stable")]
        showers, block = rows[is_shower[rows]], blocks.get(obs_id, _Block())
        try:
            triggered = _triggered_time(seconds[rows], times := seconds[showers], block)
            took_part = dict(zip(telescopes, masks.take(showers, axis=0).T.copy(), strict=True))
            drives = [pointing(tel_id) for tel_id, seen in took_part.items() if seen.any()]
            faults = _absences(times, took_part)
            cells, track = _track(obs_id, drives, triggered, place)
            target, astray = _target(track, block, settings)
        except InputError as error:
            raise refusal(file, obs_id, str(error)) from None
        good, lost_s = _good_time(triggered, block, faults | {"off target": cells[astray]})
        if not live_time.inside(good, track[0]).any():
            causes = ", ".join(f"{cause} for {lost:.0f} s" for cause, lost in lost_s.items())
            raise refusal(file, obs_id, f"has no good time: {causes}.")
        stated = dead = settings.dead_times.get(obs_id, settings.dead_time)
        if dead is None:
            try:
                dead = live_time.dead_share(seconds[rows], event_id[rows], is_shower[rows], good)
            except InputError as error:
                raise InputError(
                    f"The dead time of run {obs_id} in {file.path} cannot be measured: {error}. "
                    "Give its share of the time with --dead-time, as 0.05 for 5%."
                ) from None
        kept = showers[live_time.inside(good, times)]
        when = good, lost_s, dead, stated is None
        events = kept, seconds[kept], event_id[kept]
        yield Run(obs_id, block.producer, place, telescopes, *when, target, track, *events)


def refusal(file: EventFile, obs_id: int, fault: str) -> InputError:
    """Return the error for a run's fault, which is a sentence without its subject."""
    return InputError(f"Run {obs_id} of {file.path} {fault} --skip-runs {obs_id} leaves it out.")


def _place(file: EventFile, settings: Dl3Settings) -> Place:
    if settings.site:
        return Place(*settings.site)
    if file.site.itrs_m:
        return Place.at(file.site.itrs_m)
    raise InputError(
        f"{file.path} does not say where its array stands. Give --site LATITUDE LONGITUDE HEIGHT."
    )


def _blocks(file: EventFile) -> dict[int, _Block]:
    if not (table := file.find(BLOCKS)):
        return {}
    rows = table.require("obs_id", "producer_id", "subarray_pointing_frame").read()
    start, frame = table.seconds(rows, "actual_start_time"), rows["subarray_pointing_frame"]
    stop = start + table.convert(rows, "actual_duration", "s")
    stated = np.array(
        [table.convert(rows, f"subarray_pointing_{x}", "deg") for x in ("lon", "lat")]
    )
    with np.errstate(invalid="ignore"):
        galactic = np.degrees(erfa.g2icrs(*np.radians(stated)))
    ra, dec = np.select([frame == _ICRS, frame == _GALACTIC], [stated, galactic], np.nan)
    return {
        int(row["obs_id"]): _Block(
            row["producer_id"].decode(errors="replace"),
            start[i],
            stop[i],
            (ra[i] % 360, dec[i]),
            frame[i] == _ALT_AZ,
        )
        for i, row in enumerate(rows)
    }


def _triggered_time(triggers: np.ndarray, showers: np.ndarray, block: _Block) -> np.ndarray:
    if block.drifts:
        raise InputError("points at a fixed altitude and azimuth. Only tracking runs are taken.")
    if len(showers) < live_time.MIN_SHOWERS:
        raise InputError(f"has only {len(showers)} showers.")
    if not (celestial.known_span()[0] < triggers[0] and np.isfinite(triggers[-1])):
        raise InputError("has triggers with no time, or with one before 1973.")
    if np.count_nonzero(np.diff(showers)) < len(showers) / 2:
        raise InputError("has a clock that does not tell its showers apart.")
    return live_time.triggered_time(showers, block.start, block.stop)


def _absences(seconds: np.ndarray, took_part: dict[int, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the intervals in which a telescope was out, so that the responses do not hold."""
    counts = {tel_id: np.count_nonzero(seen) for tel_id, seen in took_part.items()}
    idle = [tel_id for tel_id, count in counts.items() if not count]
    if idle and not 0 < np.median(list(counts.values())) < _SURE_TRIGGERS:
        raise InputError(
            f"has no trigger of telescope {describe_telescopes(idle)}, which the responses count "
            "on. Reconstruct it and the simulations with --telescopes for the others."
        )
    found = {tel_id: live_time.absences(seconds, seen) for tel_id, seen in took_part.items()}
    return {
        f"telescope {tel_id} out": out[
            np.diff(out.clip(*seconds[[0, -1]]))[:, 0] > _SHORTEST_ABSENCE_S
        ]
        for tel_id, out in found.items()
    }


def _track(
    obs_id: int, drives: list[Pointing], triggered: np.ndarray, place: Place
) -> tuple[np.ndarray, np.ndarray]:
    """Cut the triggered time into cells, and return them with the `Run.track` at their middles.

    The array points where its median telescope does, and at NaN where no drive log says.
    """
    elapsed = live_time.elapsed(triggered)
    n_cells = int(np.ceil(elapsed[-1] / _TRACK_STEP_S))
    marks = np.interp(np.linspace(0, elapsed[-1], 2 * n_cells + 1), elapsed, triggered.ravel())
    cells, seconds = np.c_[marks[:-1:2], marks[2::2]], marks[1::2]
    angles = np.array([drive(np.full(n_cells, obs_id), seconds) for drive in drives])
    vectors = np.ma.masked_invalid(celestial.unit_vectors(angles[..., 1], angles[..., 0]))
    az, alt = celestial.lon_lat(np.ma.median(vectors, axis=1).filled(np.nan))
    return cells, np.array([seconds, alt, az, *celestial.to_icrs(alt, az, seconds, place)])


def _target(
    track: np.ndarray, block: _Block, settings: Dl3Settings
) -> tuple[tuple[float, float], np.ndarray]:
    """Return the place that a run tracks, and mark the samples that are not on it."""
    vectors, limit = celestial.unit_vectors(*track[3:]), settings.max_pointing_error_deg
    if not (known := np.isfinite(vectors).all(axis=0)).any():
        raise InputError("has no pointing at the times of its showers.")
    ra, dec = block.target
    if not (is_stated := np.isfinite(ra + dec)):
        ra, dec = celestial.lon_lat(np.median(vectors[:, known], axis=1))  # type: ignore[assignment]
    error = celestial.separation_deg(vectors, celestial.unit_vectors(ra, dec))
    # A slew may take much of a short run, but it ends on the target.
    if (error <= limit).sum() < known.sum() / (10 if is_stated else 2):
        usual, hint = np.median(error[known]), f"('max_pointing_error_deg' is {limit:g})"
        raise InputError(
            f"points {usual:.2f}° from its stated target, RA {ra:.3f}°, Dec {dec:.3f}° {hint}. "
            "The site, the clock or the drive log is wrong."
            if is_stated
            else f"states no target and tracks none: its pointing strays by {usual:.2f}° {hint}."
        )
    return (float(ra), float(dec)), ~(error <= limit)


def _good_time(
    triggered: np.ndarray, block: _Block, faults: dict[str, np.ndarray]
) -> tuple[np.ndarray, dict[str, float]]:
    """Take the faults out of the triggered time, and say how much each cost beyond the earlier."""
    good, left = triggered, np.diff(triggered).sum()
    whole = np.fmax(block.stop, triggered.max()) - np.fmin(block.start, triggered.min())
    # ctapipe writes an unknown start as the year 1858, with a duration of NaN or any other.
    if not abs(block.start - triggered.min()) < SECONDS_A_DAY:
        whole = np.ptp(triggered)
    lost_s = {"no triggers": whole - left}
    for cause, bad in faults.items():
        good = live_time.without(good, bad) if len(good) else good
        lost_s[cause], left = left - np.diff(good).sum(), np.diff(good).sum()
    return good, {cause: float(lost) for cause, lost in lost_s.items() if lost > 1e-3}
