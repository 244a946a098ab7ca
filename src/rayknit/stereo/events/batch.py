"""A batch of array events, with one row for each image."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.pixels import Pixels
from rayknit.stereo.events.site import Site

_GROUPS = {
    "hillas": "intensity skewness kurtosis fov_lon fov_lat r phi length length_uncertainty "
    "width width_uncertainty psi",
    "timing": "intercept deviation slope",
    "leakage": "pixels_width_1 pixels_width_2 intensity_width_1 intensity_width_2",
    "concentration": "cog core pixel",
    "morphology": "n_pixels n_islands n_small_islands n_medium_islands n_large_islands",
    "intensity": "max min mean std skewness kurtosis",
    "peak_time": "max min mean std skewness kurtosis",
    "core": "psi",
}
#: The only image columns that are ever read. None of them is simulation truth.
PARAMETERS = tuple(f"{group}_{name}" for group, names in _GROUPS.items() for name in names.split())
PARAMETER_UNITS = {
    **dict.fromkeys([*PARAMETERS[3:12], "core_psi"], "deg"),
    "timing_slope": "deg**-1",
}
#: ctapipe's ``EventType`` of a shower.
SHOWER_TYPE = 32
#: Primary ids from the proton's on are nuclei.
FIRST_HADRON_ID = 101
_COUNTS = slice(PARAMETERS.index("morphology_n_pixels"), PARAMETERS.index("intensity_max"))
_BORDER = [PARAMETERS.index(f"leakage_pixels_width_{rings}") for rings in (1, 2)]
# Parameters may be stored with as few as 12 bits.
_ROUNDING = 5e-4
_PER_EVENT = ("obs_id", "event_id", "time_s", "event_type")
_PER_IMAGE = ("telescope", "pointing_deg", "parameters")


def _check_shapes(holder: object, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if (found := np.shape(getattr(holder, name))) != shape:
            raise InputError(f"{type(holder).__name__}.{name} has the shape {found}, not {shape}.")


@dataclass(frozen=True, eq=False)
class Array:
    """The telescopes, in the order of ctapipe's telescope masks.

    Attributes
    ----------
    tel_id, mirror_area_m2, n_pixels : (n_telescopes,)
        The mirror area and the pixel count tell the types apart; their names vary between files.
    position_m : (n_telescopes, 3)
        North, west and up.
    """

    tel_id: np.ndarray
    position_m: np.ndarray
    mirror_area_m2: np.ndarray
    n_pixels: np.ndarray

    def __post_init__(self) -> None:
        n = np.size(self.tel_id)
        _check_shapes(self, tel_id=(n,), position_m=(n, 3), mirror_area_m2=(n,), n_pixels=(n,))

    def __len__(self) -> int:
        return len(self.tel_id)

    @classmethod
    def from_subarray(cls, subarray: Any) -> "Array":
        """Describe a ``ctapipe.instrument.SubarrayDescription``."""
        telescopes = subarray.tel.values()
        return cls(
            np.array(list(subarray.tel), dtype=np.int64),
            np.array([subarray.positions[tel_id].to_value("m") for tel_id in subarray.tel], float),
            np.array([tel.optics.mirror_area.to_value("m2") for tel in telescopes], float),
            np.array([tel.camera.geometry.n_pixels for tel in telescopes]),
        )


@dataclass(frozen=True, eq=False)
class Truth:
    """What was simulated, with one row for each event.

    Attributes
    ----------
    core_m : (n_events, 2)
        The impact point on the ground.
    primary_id
        0 for a gamma ray, 1 for an electron, 101 for a proton.
    shower
        The `fingerprint`, which all uses of one shower share.
    """

    energy_tev: np.ndarray
    alt_deg: np.ndarray
    az_deg: np.ndarray
    core_m: np.ndarray
    primary_id: np.ndarray
    shower: np.ndarray

    def __post_init__(self) -> None:
        n = np.size(self.energy_tev)
        _check_shapes(self, **dict.fromkeys(vars(self), (n,)) | {"core_m": (n, 2)})


def fingerprint(
    energy_tev: np.ndarray, h_first_int_m: np.ndarray, x_max: np.ndarray, primary_id: np.ndarray
) -> np.ndarray:
    """Hash what a shower keeps when it is reused, renumbered or copied to another file."""
    state = np.zeros(len(energy_tev), np.uint64)
    for column in (energy_tev, h_first_int_m, x_max, primary_id):
        state = scrambled(state ^ np.nan_to_num(np.asarray(column, np.float64)).view(np.uint64))
    return state


def scrambled(values: np.ndarray) -> np.ndarray:
    """Map unsigned 64-bit integers one to one onto evenly spread ones (SplitMix64)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


@dataclass(frozen=True, eq=False)
class Events:
    """Array events and all their images, those without parameters included.

    Attributes
    ----------
    obs_id, event_id : (n_events,)
    event, telescope : (n_images,)
        The row of each image's event, ascending, and of its telescope in `array`.
    pointing_deg : (n_images, 2)
        The telescope's altitude and azimuth.
    parameters : (n_images, 40)
        The columns of `PARAMETERS` in single precision, NaN where they are missing.
    time_s, event_type : (n_events,)
        Seconds of TAI since 1970, and ctapipe's ``EventType``. By default NaN, and a shower.
    simulated_hadrons
        Whether the events come from a simulation of protons or nuclei alone.
    pixels
        Those of the images, if they were read.
    """

    array: Array
    obs_id: np.ndarray
    event_id: np.ndarray
    event: np.ndarray
    telescope: np.ndarray
    pointing_deg: np.ndarray
    parameters: np.ndarray
    truth: Truth | None = None
    time_s: np.ndarray = field(default_factory=lambda: np.array(np.nan))
    event_type: np.ndarray = field(default_factory=lambda: np.array(SHOWER_TYPE))
    site: Site = field(default_factory=Site)
    simulated_hadrons: bool = False
    pixels: Pixels | None = None

    def __post_init__(self) -> None:
        n, n_images, n_telescopes = np.size(self.event_id), np.size(self.event), len(self.array)
        for name in ("time_s", "event_type"):
            if np.ndim(value := getattr(self, name)) == 0:
                object.__setattr__(self, name, np.full(n, value))
        _check_shapes(self, **dict.fromkeys(_PER_EVENT, (n,)), pointing_deg=(n_images, 2))
        _check_shapes(self, event=(n_images,), telescope=(n_images,))
        _check_shapes(self, parameters=(n_images, len(PARAMETERS)))
        if self.pixels:
            _check_shapes(self.pixels, counts=(n_images,))
        if self.truth:
            _check_shapes(self.truth, energy_tev=(n,))
        for name, size in ("event", n), ("telescope", n_telescopes):
            rows = np.asarray(getattr(self, name))
            if rows.dtype.kind != "i" or rows.min(initial=0) < 0 or rows.max(initial=-1) >= size:
                raise InputError(f"Events.{name} must hold integers from 0 to {size - 1}.")
        if (np.diff(self.event) < 0).any():
            raise InputError("Events.event must ascend. Events.from_images takes any order.")
        slots = np.sort(self.event.astype(np.int64) * n_telescopes + self.telescope, kind="stable")
        if (twice := slots[1:][slots[1:] == slots[:-1]] // n_telescopes).size:
            ids = describe_ids(self.obs_id[twice], self.event_id[twice])
            raise InputError(f"There are two images of one telescope in {ids}.")

    @property
    def is_shower(self) -> np.ndarray:
        """The mask of the events that are no flat-field, pedestal or other forced trigger."""
        return is_shower(self.event_type)

    def __len__(self) -> int:
        return len(self.event_id)

    def __repr__(self) -> str:
        return f"Events({len(self)} events, {len(self.event)} images)"

    def column(self, name: str) -> np.ndarray:
        """Return one of `PARAMETERS` for every image."""
        return self.parameters[:, PARAMETERS.index(name)]

    def select(self, rows: np.ndarray | slice, images: np.ndarray | bool = True) -> "Events":
        """Keep some events, in their order, and of their images those in the mask `images`."""
        keep = np.zeros(len(self), bool)
        keep[rows] = True
        kept = np.flatnonzero(keep[self.event] & images)
        truth = self.truth and Truth(*(column[keep] for column in vars(self.truth).values()))
        columns = {name: getattr(self, name)[keep] for name in _PER_EVENT}
        columns |= {name: getattr(self, name).take(kept, axis=0) for name in _PER_IMAGE}
        columns["pixels"] = self.pixels and self.pixels.take(kept)
        return replace(self, event=(np.cumsum(keep) - 1)[self.event[kept]], truth=truth, **columns)

    @classmethod
    def concatenate(cls, batches: Sequence["Events"]) -> "Events":
        """Join batches from one array. Events stay apart, also where their ids are equal."""

        def joined(parts: Sequence[Any], name: str) -> Any:
            return np.concatenate([getattr(part, name) for part in parts])

        array = batches[0].array
        for batch in batches:
            if not all(map(np.array_equal, vars(batch.array).values(), vars(array).values())):
                raise InputError("Events from different arrays cannot be joined.")
            if difference := batch.site.difference(batches[0].site):
                raise InputError(f"Events from different sites cannot be joined: {difference}.")
        starts = np.cumsum([0, *map(len, batches[:-1])])
        truths = [batch.truth for batch in batches]
        pixels = [batch.pixels for batch in batches if batch.pixels]
        return replace(
            batches[0],
            event=np.concatenate([b.event + row for b, row in zip(batches, starts, strict=True)]),
            truth=Truth(*(joined(truths, f.name) for f in fields(Truth))) if all(truths) else None,
            simulated_hadrons=all(batch.simulated_hadrons for batch in batches),
            pixels=Pixels.concatenate(pixels) if len(pixels) == len(batches) else None,
            **{name: joined(batches, name) for name in _PER_EVENT + _PER_IMAGE},
        )

    @classmethod
    def from_images(
        cls, array: Array, table: Any, keys: tuple[np.ndarray, np.ndarray] | None = None
    ) -> "Events":
        """Build events from a table or mapping with one row for each image, in any order.

        Parameters
        ----------
        table
            Needs ``obs_id``, ``event_id``, ``tel_id``, ``telescope_pointing_altitude`` and
            ``telescope_pointing_azimuth``, and has any of `PARAMETERS`, ``event_type`` and
            ``time``. Columns without a unit are in ctapipe's: radians for the pointing, degrees
            for the images.
        keys
            The ``obs_id`` and ``event_id`` of the events. By default those of the table, in the
            order in which they first appear.
        """
        obs_id, event_id, tel_id = (
            np.asarray(table[name], np.int64) for name in ("obs_id", "event_id", "tel_id")
        )
        if keys is None:
            first = np.unique(np.stack([obs_id, event_id]), axis=1, return_index=True)[1]
            keys = obs_id[np.sort(first)], event_id[np.sort(first)]
        ids = np.asarray(keys[0], np.int64), np.asarray(keys[1], np.int64)
        event, known = EventIndex(*ids).rows(obs_id, event_id), tel_id[:, None] == array.tel_id
        if (stray := (event < 0) | ~known.any(1)).any():
            named = describe_ids(obs_id[stray], event_id[stray])
            raise InputError(f"Some images belong to no known event or telescope: {named}.")
        names = set(table.keys())
        values = parameter_rows(len(event), names, lambda name, unit: _in_unit(table[name], unit))
        angles = [
            _in_unit(table[f"telescope_pointing_{x}"], "rad") for x in ("altitude", "azimuth")
        ]
        time_s, event_type = np.full(len(ids[0]), np.nan), np.full(len(ids[0]), SHOWER_TYPE)
        if "time" in names:
            time_s[event] = getattr(table["time"], "unix_tai", table["time"])
        if "event_type" in names:
            event_type[event] = table["event_type"]
        images = ordered_images(array, event, known.argmax(1), np.degrees(angles).T, values)
        return cls(array, *ids, *images, time_s=time_s, event_type=event_type)


def parameter_rows(
    n_images: int, names: Container[str], column: Callable[[str, str | None], np.ndarray]
) -> np.ndarray:
    """Gather those `PARAMETERS` that are among `names`. `column` gives one in a unit."""
    parameters = np.full((n_images, len(PARAMETERS)), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for index, name in enumerate(PARAMETERS):
            if name in names:
                parameters[:, index] = column(name, PARAMETER_UNITS.get(name))
    return parameters


def ordered_images(
    array: Array, *columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Sort and standardise an `Events`' event, telescope, pointing and parameters."""
    order = np.argsort(columns[0] * len(array) + columns[1], kind="stable")
    event, telescope, pointing, parameters = (column.take(order, axis=0) for column in columns)
    return event, telescope, pointing, _standardised(parameters, array.n_pixels[telescope])


def _in_unit(column: Any, unit: str | None) -> np.ndarray:
    values = np.ma.filled(np.ma.asarray(column).astype(float), np.nan).view(np.ndarray)
    own = getattr(column, "unit", None)
    return values if unit is None or own is None else values * own.to(unit)


def is_shower(event_type: np.ndarray) -> np.ndarray:
    """Mark the values of ctapipe's ``EventType`` that a shower can have, "unknown" included."""
    # Up to 15 are calibration events; a clock triggers 18, and software 24.
    return (event_type > 15) & (event_type != 18) & (event_type != 24)


def _standardised(parameters: np.ndarray, camera_pixels: np.ndarray) -> np.ndarray:
    """Give image parameters one meaning, whichever ctapipe made them, in place.

    Infinities, and the -1 of a count that could not be made, become NaN. Up to ctapipe 0.20 the
    border pixels were a share of the camera's pixels, and not of the image's. Later versions copy
    such values under their own data model, so each image is judged by which of the two readings
    gives a whole number of pixels.
    """
    parameters[np.isinf(parameters)] = np.nan
    counts = parameters[:, _COUNTS]
    counts[counts < 0] = np.nan
    rows = np.flatnonzero(parameters[:, _BORDER[1]] > 0)
    shares, n_pixels = parameters[rows, np.c_[_BORDER]], counts[rows, 0]
    old, new = shares * camera_pixels[rows], shares * n_pixels
    whole_old, whole_new = ((abs(n - n.round()) <= _ROUNDING * n).all(0) for n in (old, new))
    convert = whole_old & ~whole_new & (old.round() <= n_pixels).all(0)
    parameters[rows[convert], np.c_[_BORDER]] = old.round()[:, convert] / n_pixels[convert]
    return parameters


class EventIndex:
    """Finds the rows of events by their ids."""

    def __init__(self, obs_id: np.ndarray, event_id: np.ndarray) -> None:
        self._ids = obs_id, event_id
        # An id's code is its first place among the sorted ones.
        self._ranked = np.sort(obs_id), np.sort(event_id)
        codes = self._codes(obs_id, event_id)
        self._order = np.argsort(codes)
        self._sorted = codes[self._order]

    def _codes(self, obs_id: np.ndarray, event_id: np.ndarray) -> np.ndarray:
        runs, numbers = self._ranked
        return np.searchsorted(runs, obs_id) * len(numbers) + np.searchsorted(numbers, event_id)

    def rows(self, obs_id: np.ndarray, event_id: np.ndarray) -> np.ndarray:
        """Return the row of each of these events, or -1."""
        if len(self._order) == 0:
            return np.full(len(obs_id), -1)
        place = np.searchsorted(self._sorted, self._codes(obs_id, event_id))
        rows = self._order[np.minimum(place, len(self._order) - 1)]
        return np.where((self._ids[0][rows] == obs_id) & (self._ids[1][rows] == event_id), rows, -1)


def describe_ids(obs_id: Any, event_id: Any) -> str:
    """Name the first few of some events, for a message."""
    pairs = list(dict.fromkeys(zip(obs_id, event_id, strict=True)))
    named = "; ".join(f"obs_id {obs}, event_id {event}" for obs, event in pairs[:5])
    return named + (f"; and {len(pairs) - 5} more" if len(pairs) > 5 else "")
