"""Turns events into the graphs that a network asks for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import PARAMETERS, Events
from rayknit.stereo.events.domain import TrainingRange, air_mass, type_rows
from rayknit.stereo.events.graphs import LENGTH_UNIT_M, Graphs, Labels, Nodes
from rayknit.stereo.events.selection import good_images, stereo_events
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
    """

    images: Callable[[Events], np.ndarray]
    columns: tuple[str, ...]
    features: Mapping[str, Feature]
    field_unit_ut: float | None = None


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
    relaxed: bool = False,
) -> Encoding:
    """Build the graphs of the events that have enough good images in a subarray.

    An image that lacks a value is left out. With `relaxed`, all images that the network can use
    count, which gives more events to learn from.
    """
    candidates = inputs.images(events) & subarray.takes_part(events.array)[events.telescope]
    bright = events.select(slice(None), candidates)
    known.check_types(bright)
    levelled, efficiency = _levelled(bright, subarray.efficiency_of(events.array.tel_id.tolist()))
    features, usable = _features(levelled, inputs, known)
    counted = usable & (relaxed | good_images(bright))
    valid = stereo_events(bright, counted, subarray.min_telescopes)
    used = usable & valid[bright.event]
    chosen = bright.select(valid, used)
    sizes = np.bincount(chosen.event, minlength=len(chosen))
    telescope_frames = frames.frame_at(*chosen.pointing_deg.T)
    event_frames = frames.event_frames(telescope_frames, sizes)
    log_mass = _single(np.log(air_mass(frames.alt_az(event_frames[:, 2])[0])))
    field = np.array(known.site.field)
    if inputs.field_unit_ut:
        field = known.site.field_vector_ut(known.site) / inputs.field_unit_ut
    graphs = Graphs(
        torch.from_numpy(sizes),
        log_mass,
        log_mass,
        _labels(chosen, event_frames),
        _nodes(chosen, features[used], telescope_frames, event_frames[chosen.event], field),
        pixels=torch.empty(0, 0),
    )
    masks = np.zeros((2, len(candidates)), bool)
    masks[:, candidates] = used, usable
    found = valid, masks[0], event_frames, candidates, masks[1], efficiency[valid]
    return Encoding(inputs, subarray, graphs, *found)


def _levelled(events: Events, efficiency: np.ndarray) -> tuple[Events, np.ndarray]:
    """Scale each event's images to their mean `efficiency`, (n_telescopes,), and return that too.

    Noise and cleaning thresholds do not change with the efficiency. So dim telescopes see what
    nominal ones see of a smaller shower, and only their differences call for scaled images.
    """
    if (efficiency == efficiency[0]).all():
        return events, np.full(len(events), efficiency[0])
    own = np.log(efficiency)[events.telescope]
    total, count = (np.bincount(events.event, w, len(events)) for w in (own, None))
    mean = total / count.clip(min=1)
    parameters = events.parameters.copy()
    parameters[:, _IN_PHOTOELECTRONS] *= np.exp(mean[events.event] - own)[:, None]
    return replace(events, parameters=parameters), np.exp(mean)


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
) -> Nodes:
    """Describe each image in its event's frame, `common`. `own` is its telescope's."""
    centroid, axis = frames.image_axes(events, own, common)
    foot = frames.crossing_m(common, events.array.position_m[events.telescope], centroid)
    return Nodes(
        features=_single(features),
        centroid=_single(centroid),
        axis=_single(axis),
        to_camera_centre=_single(frames.offsets_deg(common, own[:, 2]) - centroid),
        foot=_single(foot / LENGTH_UNIT_M),
        field=_single(common[:, :2] @ field),
        n_pixels=torch.zeros(len(features), dtype=torch.int64),
    )


def _labels(events: Events, event_frames: np.ndarray) -> Labels:
    unbalanced = torch.zeros(len(events), dtype=torch.int64), torch.ones(len(events))
    if (truth := events.truth) is None:
        unknown = torch.full((len(events), 2), torch.nan)
        return Labels(unknown, unknown, unknown[:, 0], unknown[:, 0], *unbalanced)
    source = frames.offsets_deg(event_frames, frames.frame_at(truth.alt_deg, truth.az_deg)[:, 2])
    core = frames.crossing_m(event_frames, np.pad(truth.core_m, ((0, 0), (0, 1))), source)
    with np.errstate(all="ignore"):
        known = source, core / LENGTH_UNIT_M, np.log(truth.energy_tev), truth.primary_id == 0
    return Labels._make([*map(_single, known), *unbalanced])
