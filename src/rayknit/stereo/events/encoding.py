"""Turns events into the graphs that a network asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rayknit.errors import InputError
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import PARAMETERS, Events
from rayknit.stereo.events.domain import TrainingRange, air_mass, type_rows
from rayknit.stereo.events.graphs import LENGTH_UNIT_M, Graphs, Labels, Nodes
from rayknit.stereo.events.pixels import CHARGE, LAT, LON, Pixels
from rayknit.stereo.events.selection import MIN_IMAGES, good_images, stereo_events
from rayknit.stereo.events.subarray import Subarray

#: Makes one number for each image, from the `Inputs.columns` and from the telescope's
#: ``tel_id``, ``mirror_area_m2`` and ``n_pixels``. No truth can get in.
Feature = Callable[[Mapping[str, np.ndarray]], np.ndarray]

# No camera is this wide, so a centroid beyond it is a damaged value.
_LARGEST_OFFSET_DEG = 30.0
_IN_PHOTOELECTRONS = [
    PARAMETERS.index(name)
    for name in ("hillas_intensity", *(f"intensity_{x}" for x in ("max", "min", "mean", "std")))
]


@dataclass(frozen=True)
class Inputs:
    """What a network reads.

    Attributes
    ----------
    images
        Marks the images that the network can use.
    columns
        The image parameters without which an image is left out.
    features
        The nodes' features, by the names that a model file stores.
    field_unit_ut
        The unit of the geomagnetic field. Without one it is the site's whole field.
    pixels
        Whether it reads the images' pixels too.
    """

    images: Callable[[Events], np.ndarray]
    columns: tuple[str, ...]
    features: Mapping[str, Feature]
    field_unit_ut: float | None = None
    pixels: bool = False


@dataclass(frozen=True)
class Encoding:
    """The graphs of a batch of events, and what is needed to turn estimates back.

    Attributes
    ----------
    events, images
        Masks of the events and images that are in `graphs`.
    frames : (n_graphs, 3, 3)
        Each graph's frame.
    candidates, usable
        Masks of the images that pass the network's cuts, and of those that also lack no value.
    efficiency : (n_graphs,)
        The optical efficiency that a graph's images are scaled to. The network sees a shower with
        this share of the energy.
    """

    inputs: Inputs
    subarray: Subarray
    graphs: Graphs
    events: np.ndarray
    images: np.ndarray
    frames: np.ndarray
    candidates: np.ndarray
    usable: np.ndarray
    efficiency: np.ndarray


def encode(
    events: Events,
    inputs: Inputs,
    known: TrainingRange,
    subarray: Subarray = Subarray(),  # noqa: B008
    least: int | None = None,
) -> Encoding:
    """Build the graphs of the events that have enough good images in a subarray.

    An image that lacks a value is left out. Training gives its own `least` number of images. Then
    those that the camera's edge cuts off count towards two or more, for more events to learn from.
    """
    if inputs.pixels and events.pixels is None:
        raise InputError(
            "This model reads pixels, and the events have none. Read them with "
            "EventFile.read(cleaning=model.cleaning)."
        )
    takes_part = subarray.takes_part(events.array)
    candidates = inputs.images(events) & takes_part[events.telescope]
    bright = replace(events, pixels=None).select(slice(None), candidates)
    known.check_types(bright)
    levelled, efficiency, gain = _levelled(
        bright, subarray.efficiency_of(events.array.tel_id.tolist())
    )
    features, usable = _features(levelled, inputs, known)
    n_good = np.bincount(bright.event[usable & good_images(bright)], minlength=len(bright))
    valid = n_good >= (least or subarray.least(events.array))
    if least:
        valid |= stereo_events(bright, usable, max(least, MIN_IMAGES))
    used = usable & valid[bright.event]
    chosen = bright.select(valid, used)
    sizes = np.bincount(chosen.event, minlength=len(chosen))
    telescope_frames = frames.frame_at(*chosen.pointing_deg.T)
    event_frames = frames.event_frames(telescope_frames, sizes)
    log_mass = _single(np.log(air_mass(frames.alt_az(event_frames[:, 2])[0])))
    field = np.array(known.site.field)
    if inputs.field_unit_ut:
        field = known.site.field_vector_ut(known.site) / inputs.field_unit_ut
    masks = np.zeros((2, len(candidates)), bool)
    masks[:, candidates] = used, usable
    pixels = Pixels.none(len(chosen.event))
    if inputs.pixels and events.pixels:
        pixels = events.pixels.take(np.flatnonzero(masks[0]))
        _to_image_frames(pixels, chosen, gain[used])
    nodes = _nodes(chosen, features[used], telescope_frames, event_frames[chosen.event], field)
    graphs = Graphs(
        torch.from_numpy(sizes),
        log_mass,
        log_mass,
        torch.full([len(chosen)], bool(takes_part.sum() == 1)),
        _labels(chosen, event_frames, torch.from_numpy(n_good[valid])),
        Nodes._make([*nodes, torch.from_numpy(pixels.counts)]),
        torch.from_numpy(pixels.values),
        torch.from_numpy(pixels.neighbours),
    )
    found = valid, masks[0], event_frames, candidates, masks[1], efficiency[valid]
    return Encoding(inputs, subarray, graphs, *found)


def _levelled(events: Events, efficiency: np.ndarray) -> tuple[Events, np.ndarray, np.ndarray]:
    """Scale each event's images to their mean `efficiency`. Return that too, and their factors.

    Noise and cleaning thresholds do not change with the efficiency. So dim telescopes see what
    nominal ones see of a smaller shower, and only their differences call for scaled images.
    """
    if (efficiency == efficiency[0]).all():
        return events, np.full(len(events), efficiency[0]), np.ones(len(events.event))
    own = np.log(efficiency)[events.telescope]
    total, count = (np.bincount(events.event, w, len(events)) for w in (own, None))
    mean = total / count.clip(min=1)
    parameters, gain = events.parameters.copy(), np.exp(mean[events.event] - own)
    parameters[:, _IN_PHOTOELECTRONS] *= gain[:, None]
    return replace(events, parameters=parameters), np.exp(mean), gain


def _to_image_frames(pixels: Pixels, events: Events, gain: np.ndarray) -> None:
    """Place pixels along and across their images' axes, and scale their charges, in place."""
    psi, values = np.radians(events.column("hillas_psi"), dtype=float), pixels.values
    of_images = (
        *(events.column(f"hillas_fov_{x}") for x in ("lon", "lat")),
        np.cos(psi),
        np.sin(psi),
    )
    lon, lat, cos, sin, gain = np.array([*of_images, gain], np.float32).repeat(
        pixels.counts, axis=1
    )
    x, y = values[:, LON] - lon, values[:, LAT] - lat
    values[:, LON], values[:, LAT] = x * cos + y * sin, y * cos - x * sin
    values[:, CHARGE] *= gain


def _single(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, np.float32))


def _features(
    events: Events, inputs: Inputs, known: TrainingRange
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features, (n_images, n_features), and the mask of the images that have all."""
    values = events.parameters.T[[PARAMETERS.index(name) for name in inputs.columns]]
    # The known type's own values stand in, so that small differences between files say nothing.
    kinds = np.array([(kind.mirror_area_m2, kind.n_pixels) for kind in known.types])
    area, n_pixels = kinds[type_rows(known.types, events.array)].T[:, events.telescope]
    columns = dict(zip(inputs.columns, values, strict=True))
    columns.update(
        tel_id=events.array.tel_id[events.telescope], mirror_area_m2=area, n_pixels=n_pixels
    )
    with np.errstate(all="ignore"):
        features = np.array([make(columns) for make in inputs.features.values()], np.float32)
    offset = np.hypot(events.column("hillas_fov_lon"), events.column("hillas_fov_lat"))
    whole = np.isfinite(features).all(0) & np.isfinite(values).all(0)
    return features.T, whole & (offset < _LARGEST_OFFSET_DEG)


def _nodes(
    events: Events, features: np.ndarray, own: np.ndarray, common: np.ndarray, field: np.ndarray
) -> list[Tensor]:
    """Return the `Nodes`' rows in their events' frames, `common`. `own` are the telescopes'."""
    centroid, axis = frames.image_axes(events, own, common)
    foot = frames.crossing_m(common, events.array.position_m[events.telescope], centroid)
    to_centre = frames.offsets_deg(common, own[:, 2]) - centroid
    rows = features, centroid, axis, to_centre, foot / LENGTH_UNIT_M, common[:, :2] @ field
    return list(map(_single, rows))


def _labels(events: Events, event_frames: np.ndarray, n_good: Tensor) -> Labels:
    unbalanced = torch.zeros(len(events), dtype=torch.int64), torch.ones(len(events))
    if (truth := events.truth) is None:
        unknown = torch.full((len(events), 2), torch.nan)
        return Labels(unknown, unknown, unknown[:, 0], unknown[:, 0], n_good, *unbalanced)
    source = frames.offsets_deg(event_frames, frames.frame_at(truth.alt_deg, truth.az_deg)[:, 2])
    core = frames.crossing_m(event_frames, np.pad(truth.core_m, ((0, 0), (0, 1))), source)
    with np.errstate(all="ignore"):
        known = source, core / LENGTH_UNIT_M, np.log(truth.energy_tev), truth.primary_id == 0
    return Labels._make([*map(_single, known), n_good, *unbalanced])
