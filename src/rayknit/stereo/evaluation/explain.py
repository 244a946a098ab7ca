"""One event, and how a model comes to its result."""

from dataclasses import dataclass, field, replace

import numpy as np

from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.evaluation.samples.simulated import PARTICLES
from rayknit.stereo.events import frames
from rayknit.stereo.events.batch import Events
from rayknit.stereo.events.pixels import Camera
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.events.selection import enough_images
from rayknit.stereo.inference.model import Model
from rayknit.stereo.io.instrument import read_cameras
from rayknit.stereo.io.reader import EventFile


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Summarised):
    """An event with the images that have an ellipse, and its prediction.

    Positions on the sky are in degrees in the plane at the array's pointing, towards larger
    azimuth and larger altitude.

    Attributes
    ----------
    centre, axis : (n_images, 2)
        Each image's centroid, and the unit vector along it.
    ground_point, ground_axis : (n_images, 2)
        The line, north and west in metres, in which each image's plane cuts the ground.
    image_source : (n_images, 2)
        Where each image puts the source; NaN if the model does not say.
    source, true_source : (2,)
        The result, and the truth where the file has it.
    other_source : (2,)
        For one image, the best place on its other side; else NaN.
    cameras, threshold_pe
        For a model that reads pixels: each image's camera, and the unit of its pixels' charges.
    mismatches
        What did not fit a model that was loaded with ``allow_mismatch``.
    """

    events: Events
    prediction: Prediction
    centre: np.ndarray
    axis: np.ndarray
    ground_point: np.ndarray
    ground_axis: np.ndarray
    image_source: np.ndarray
    source: np.ndarray
    true_source: np.ndarray | None
    other_source: np.ndarray
    mismatches: tuple[str, ...] = ()
    cameras: tuple[Camera, ...] = ()
    threshold_pe: np.ndarray = field(default_factory=lambda: np.empty(0))

    @property
    def tel_ids(self) -> np.ndarray:
        """The telescope of each image."""
        return self.events.array.tel_id[self.events.telescope]

    @property
    def title(self) -> str:
        """The event's ids."""
        return f"Run {self.events.obs_id[0]}, event {self.events.event_id[0]}"

    def summary(self) -> tuple[str, dict[str, str]]:
        result, truth = self.prediction, self.events.truth
        lines = {
            "direction": f"altitude {result.alt_deg[0]:.3f}°, azimuth {result.az_deg[0]:.3f}°"
            + _if_known(", within {:.3f}° (68%)", result.ang_distance_uncert_deg[0]),
            "energy": f"{result.energy_tev[0]:.3g}"
            + _if_known(" ± {:.2g}", result.energy_uncert_tev[0])
            + " TeV",
            "gammaness": f"{result.gammaness[0]:.3f}",
        }
        if np.isfinite(side := result.side_probability[0]):
            apart = np.linalg.norm(self.other_source - self.source)
            lines["side"] = f"{side:.0%} for this side of the image; the other is {apart:.2f}° away"
        weights = zip(self.tel_ids, result.image_weight, strict=True)
        if listed := [f"{tel_id}: {weight:.0%}" for tel_id, weight in weights if weight >= 0]:
            lines["telescope weights"] = ", ".join(listed)
        if truth and self.true_source is not None:
            particle = PARTICLES.get(truth.primary_id[0], "shower")
            miss = np.linalg.norm(self.source - self.true_source)
            lines["truth"] = f"{particle} of {truth.energy_tev[0]:.3g} TeV, {miss:.3f}° away"
        if self.mismatches:
            lines["went on despite"] = " ".join(self.mismatches)
        return self.title, lines


def _if_known(template: str, value: float) -> str:
    return template.format(value) if np.isfinite(value) else ""


def explain_event(
    path: PathLike, model: Model, event_id: int | None = None, obs_id: int | None = None
) -> Explanation:
    """Reconstruct one event of a file; without `event_id`, the first that has a result.

    `obs_id` is needed only where several runs have an event of that number.
    """
    with EventFile(path) as file:
        obs_ids, event_ids = file.keys()
        wanted, asked = np.ones(len(file), bool), []
        for name, ids, value in ("obs_id", obs_ids, obs_id), ("event_id", event_ids, event_id):
            if value is not None:
                wanted &= ids == value
                asked.append(f"{name} {value}")
        described = f" with {' and '.join(asked)}" if asked else ""
        if not wanted.any():
            raise InputError(f"{path} has no event{described}.")
        if event_id is not None and wanted.sum() > 1:
            runs = ", ".join(map(str, obs_ids[wanted][:10]))
            raise InputError(f"Several runs have event {event_id}: {runs}. Name one with --obs-id.")
        guard = model.guard(file.path.name)
        for events in file.chunks(truth=file.has_truth, cleaning=model.cleaning):
            guard.add(events)
            here, wanted = wanted[: len(events)], wanted[len(events) :]
            for row in np.flatnonzero(here):
                if explanation := explain_row(events, int(row), model):
                    if cleaning := model.cleaning:
                        seen, cameras = explanation.events.telescope, read_cameras(file)
                        explanation = replace(
                            explanation,
                            cameras=tuple(cameras[telescope] for telescope in seen),
                            threshold_pe=cleaning.thresholds_of(file.array)[seen],
                        )
                    return replace(explanation, mismatches=tuple(guard.mismatches.values()))
            if not wanted.any():
                break
    raise InputError(
        f"No event of {path}{described} can be reconstructed: that needs "
        f"{enough_images(model.subarray.least(file.array))}."
    )


def explain_row(events: Events, row: int, model: Model) -> Explanation | None:
    """Explain one of a batch of events. Return None if the model has no result for it."""
    shape = [events.column(f"hillas_{x}") for x in ("fov_lon", "fov_lat", "psi", "length", "width")]
    event = events.select(np.array([row]), np.isfinite(np.sum(shape, axis=0)))
    prediction = model.predict(event)
    if not prediction.is_valid[0]:
        return None
    own = frames.frame_at(*event.pointing_deg.T)
    planes = frames.event_frames(own, np.array([len(own)]))
    each = planes[event.event]
    centre, axis = frames.image_axes(event, own, each)

    def offsets(alt_deg: np.ndarray, az_deg: np.ndarray) -> np.ndarray:
        return frames.offsets_deg(each[: len(alt_deg)], frames.frame_at(alt_deg, az_deg)[:, 2])

    sight = frames.directions(each, centre)
    normal = np.cross(sight, frames.directions(each, centre + axis))
    along = np.cross(normal, [0, 0, 1])[:, :2]
    position = event.array.position_m[event.telescope]
    return Explanation(
        event,
        prediction,
        centre,
        axis,
        (position - sight * position[:, 2:] / sight[:, 2:])[:, :2],
        along / np.linalg.norm(along, axis=1, keepdims=True),
        offsets(*prediction.image_source_deg.T),
        offsets(prediction.alt_deg, prediction.az_deg)[0],
        offsets(event.truth.alt_deg, event.truth.az_deg)[0] if event.truth else None,
        offsets(*prediction.other_source_deg.T)[0],
    )
