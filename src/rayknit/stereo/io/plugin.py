"""rayknit as a reconstructor of ctapipe: event by event, and for ctapipe-apply-models.

ctapipe imports every plugin when it starts, so torch is imported only once a model is loaded.
"""

from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any
from unittest.mock import ANY

import astropy.units as u
import numpy as np
from astropy.table import Table
from ctapipe import containers
from ctapipe.coordinates import TelescopeFrame
from ctapipe.core import ToolConfigurationError
from ctapipe.reco import ReconstructionProperty, Reconstructor
from traitlets import Any as Anything
from traitlets import Bool, CInt, CUnicode

from rayknit.errors import InputError
from rayknit.stereo.events import batch
from rayknit.stereo.events.batch import PARAMETERS, Array, Events
from rayknit.stereo.events.pixels import Camera, Pixels
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.events.selection import bright_images, good_images, stereo_events
from rayknit.stereo.events.site import SIMULATION_UNITS, Site
from rayknit.stereo.inference.guard import Guard
from rayknit.stereo.io.dl2 import SUFFIXES, UNITS, dl2_fields, dl2_tables
from rayknit.stereo.io.images import PixelReader
from rayknit.stereo.io.origin import Origin
from rayknit.stereo.io.reader import EventFile

if TYPE_CHECKING:
    from rayknit.stereo.inference.model import Model

#: The prefix of the table in each DL2 group.
PREFIXES = {group: f"Rayknit{suffix}" for group, suffix in SUFFIXES.items()}
_CONTAINERS = {
    "geometry": containers.ReconstructedGeometryContainer,
    "energy": containers.ReconstructedEnergyContainer,
    "particle_type": containers.ParticleClassificationContainer,
}
# ctapipe 0.28 has another name for the classifiers' map.
_OLD_MAP = "classification" in containers.ReconstructedContainer.fields
_MAPS = {"particle_type": "classification"} if _OLD_MAP else {}
_UNITS = {field: u.Unit(unit) for field, unit in (UNITS | batch.PARAMETER_UNITS).items()}
_ALT_AZ_FRAME = containers.CoordinateFrameType.ALTAZ.value
# ctapipe's value for an unknown primary is the largest that it can store.
_HADRON_IDS = range(batch.FIRST_HADRON_ID, np.iinfo(np.int16).max)
_SUBARRAY_OPTIONS = "telescopes", "min_telescopes", "efficiency"
_CAMERA_FRAME = (
    "rayknit needs image parameters in the telescope frame: "
    "set ImageProcessor.use_telescope_frame=True."
)


def _place(column: str) -> str:
    """Return where an ImageParametersContainer keeps a column."""
    group = "peak_time" if column.startswith("peak_time") else column.partition("_")[0]
    holder = f"{group}_statistics" if group in ("intensity", "peak_time") else group
    return column.replace(f"{group}_", f"{holder}.", 1)


_parameters_of = attrgetter(*map(_place, PARAMETERS))


class RayknitReconstructor(Reconstructor):
    """Direction, energy and gammaness from a rayknit model."""

    needs_atmosphere_profile = False

    load_path = CUnicode(help="A rayknit model file, or the name of a shipped model.").tag(
        config=True
    )
    allow_mismatch = Bool(
        help="Go on with a pointing, a site or images that do not fit the model's training."
    ).tag(config=True)
    telescopes = Anything(
        help="The ids of the telescopes that take part, as a list or as in 1-4,19.",
    ).tag(config=True)
    min_telescopes = CInt(
        None, allow_none=True, help="The number of good images that an event needs."
    ).tag(config=True)
    efficiency = Anything(
        help="The light that the telescopes collect, as a share of the simulation's: one number, "
        "numbers by id, or as in 0.9,1-4=0.8.",
    ).tag(config=True)

    def __init__(self, subarray: Any, atmosphere_profile: Any = None, **kwargs: Any) -> None:
        super().__init__(subarray=subarray, atmosphere_profile=atmosphere_profile, **kwargs)
        if not self.load_path:
            raise ToolConfigurationError("Name a model with --RayknitReconstructor.load_path.")
        self._model, self._told_of_cuts = _load(self.load_path), False
        self._choose_telescopes()

    def _choose_telescopes(self) -> None:
        try:
            self._model = self._model.using(self.telescopes, self.min_telescopes, self.efficiency)
            self._model.subarray.ids_in(self._array)
        except InputError as error:
            raise ToolConfigurationError(str(error)) from None

    @cached_property
    def _array(self) -> Array:
        return Array.from_subarray(self.subarray)

    @cached_property
    def _cameras(self) -> dict[int, Camera]:
        cameras: dict[int, Camera] = {}
        for kind in self.subarray.telescope_types:
            geometry = kind.camera.geometry.transform_to(TelescopeFrame())
            camera = Camera(np.c_[geometry.pix_x.to_value(u.deg), geometry.pix_y.to_value(u.deg)])
            cameras |= dict.fromkeys(self.subarray.get_tel_ids_for_type(kind), camera)
        return cameras

    @cached_property
    def _guard(self) -> Guard:
        return replace(self._model, allow_mismatch=self.allow_mismatch).guard()

    @cached_property
    def _site(self) -> Site:
        """The subarray's place, and the simulation that the tool's event source names."""
        holder = self.parent
        while holder is not None and not hasattr(holder, "event_source"):
            holder = holder.parent
        runs = (holder and holder.event_source.simulation_config) or {}
        stated = {
            name: getattr(run, name).to_value(unit)
            for run in list(runs.values())[:1]
            for name, unit in SIMULATION_UNITS.items()
        }
        itrs_m = [x.to_value(u.m) for x in self.subarray.reference_location.geocentric]
        return Site.at(itrs_m, stated)

    @cached_property
    def _attributes(self) -> dict[str, str]:
        model = self._model
        origin = Origin.of(_reference(model), model.sha256, model.subarray, self._array)
        return origin.attributes(self.allow_mismatch)

    def _predict(self, events: Events) -> Prediction:
        import torch

        least = self._model.subarray.least(events.array)
        if not stereo_events(events, good_images(events), least).any():
            return Prediction.empty(events)
        if self.n_jobs and self.n_jobs > 0:
            torch.set_num_threads(self.n_jobs)
        return self._model.predict(events)

    def _events(self, event: containers.ArrayEventContainer) -> Events:
        """Return a batch of this one event."""
        seen = [i for i, dl1 in event.dl1.tel.items() if dl1.parameters is not None]
        angles, values = (
            np.empty((len(seen), 2)),
            np.empty((len(seen), len(PARAMETERS)), np.float32),
        )
        for row, tel_id in enumerate(seen):
            image, at = event.dl1.tel[tel_id].parameters, event.monitoring.tel[tel_id].pointing
            if isinstance(image.hillas, containers.CameraHillasParametersContainer):
                raise InputError(_CAMERA_FRAME)
            angles[row] = at.altitude.to_value(u.rad), at.azimuth.to_value(u.rad)
            values[row] = [
                value.to_value(_UNITS.get(name)) if isinstance(value, u.Quantity) else value
                for name, value in zip(PARAMETERS, _parameters_of(image), strict=True)
            ]
        rows = np.array([self.subarray.tel_indices[tel_id] for tel_id in seen], int)
        shower = event.simulation and event.simulation.shower
        events = Events(
            self._array,
            np.array([event.index.obs_id], np.int64),
            np.array([event.index.event_id], np.int64),
            *batch.ordered_images(self._array, 0 * rows, rows, np.degrees(angles), values),
            event_type=np.array([containers.EventType(event.trigger.event_type).value]),
            site=self._site,
            simulated_hadrons=bool(shower and int(shower.shower_primary_id) in _HADRON_IDS),
        )
        return replace(events, pixels=self._pixels(event, events))

    def _pixels(self, event: containers.ArrayEventContainer, events: Events) -> Pixels | None:
        if not (cleaning := self._model.cleaning):
            return None
        thresholds, parts = cleaning.thresholds_of(self._array)[events.telescope], []
        for row in np.flatnonzero(bright_images(events) & np.isfinite(thresholds)):
            tel_id = int(self._array.tel_id[events.telescope[row]])
            charge, time = event.dl1.tel[tel_id].image, event.dl1.tel[tel_id].peak_time
            if charge is None or time is None:
                raise InputError(
                    f"Telescope {tel_id} has image parameters and no pixels, which this model "
                    "reads. Start from a file with images or waveforms."
                )
            chosen = self._cameras[tel_id].choose(charge[None], time[None], thresholds[row])
            parts.append((np.array([row]), chosen))
        return Pixels.gather(len(events.event), parts)

    def _queried(self, event: containers.ArrayEventContainer, events: Events) -> Events:
        """Leave out the images that fail the quality query."""
        images = [event.dl1.tel[i].parameters for i in self._array.tel_id[events.telescope]]
        passed = np.array([self.quality_query(parameters=p).all() for p in images], bool)
        if not self._told_of_cuts and events.is_shower[0] and any(passed & ~bright_images(events)):
            self._told_of_cuts = True
            self.log.warning("StereoQualityQuery is looser than the model's own cuts, which stay.")
        return events if passed.all() else events.select(slice(None), passed)

    def __call__(self, event: containers.ArrayEventContainer) -> None:
        """Fill the event's three stereo containers, whether or not it can be reconstructed."""
        self._guard.add(events := self._events(event), may_wait=True)
        events = self._queried(event, events)
        for group, columns in dl2_fields(events, self._predict(events)).items():
            fields = {k: v[0] << _UNITS[k] if k in _UNITS else v[0] for k, v in columns.items()}
            container = _CONTAINERS[group](prefix=PREFIXES[group], **fields)
            container.meta.update(self._attributes)
            event.dl2.stereo[_MAPS.get(group, group)][container.prefix] = container
        # ctapipe writes lists of ids. Results that it has read from a file hold masks, as ours do.
        for results in event.dl2.stereo.values():
            for result in results.values():
                if getattr(result.telescopes, "dtype", None) == np.dtype(bool):
                    result.telescopes = self._array.tel_id[result.telescopes].tolist()


class TableReconstructor(RayknitReconstructor):
    """What ``rayknit stereo export`` pickles. ctapipe-apply-models takes one table from each.

    The pickle holds three strings, and so outlives upgrades of ctapipe and torch.
    """

    def __init__(self, model: "Model", group: str) -> None:
        self._state = {"model": _reference(model), "sha256": str(model.sha256), "group": group}

    def __getstate__(self) -> dict[str, str]:
        return self._state

    def __setstate__(self, state: dict[str, str]) -> None:
        from rayknit.stereo.inference.model import shipped_file

        self._state, by_name = state, Path(state["model"]).name == state["model"]
        self._model = _load(str((by_name and shipped_file(state["sha256"])) or state["model"]))
        if self._model.sha256 != state["sha256"]:
            raise ToolConfigurationError(
                f"{state['model']} has changed since it was exported. Export it again."
            )
        self.prefix = PREFIXES[state["group"]]
        # The tool compares this with its input's and replaces it. The model checks the types.
        self.subarray = SimpleNamespace(telescope_types=ANY)
        self.stereo_combiner = SimpleNamespace(
            prefix=self.prefix,
            property=ReconstructionProperty[state["group"].upper()],
            predict_table=self._predict_events,
        )

    @cached_property
    def _origin(self) -> dict[str, Any]:
        """Take the tool's options, and what its tables do not say about its input."""
        config = self.parent.config
        ignored = {*config.get("RayknitReconstructor", {}), *{"StereoQualityQuery"} & {*config}}
        for name in ignored - {"allow_mismatch", "n_jobs", *_SUBARRAY_OPTIONS}:
            raise ToolConfigurationError(f"With rayknit, {name} acts only in ctapipe-process.")
        self.update_config(config)
        self._choose_telescopes()
        with EventFile(self.parent.input_url) as file:
            file.image_tables()
            return {"site": file.site, "simulated_hadrons": file.simulated_hadrons}

    @cached_property
    def _pixel_reader(self) -> PixelReader | None:
        """The tool loads no pixels, so they are read beside it, chunk by chunk."""
        if not (cleaning := self._model.cleaning):
            return None
        return PixelReader(EventFile(self.parent.input_url), self._array, cleaning)

    def predict_table(self, telescope: Any, table: Table) -> dict[Any, Table]:
        """Estimate nothing for a single telescope: the network runs in the combining step."""
        return {}

    def _predict_events(self, images: Table) -> Table:
        if "camera_frame_hillas_x" in images.colnames:
            raise InputError(_CAMERA_FRAME)
        if f"{self.prefix}_is_valid" in images.colnames:
            raise InputError(
                f"The input has a {self.prefix} table already, and this tool would double its "
                "rows. rayknit stereo apply replaces it."
            )
        events = replace(Events.from_images(self._array, _with_pointing(images)), **self._origin)
        if self._pixel_reader:
            events = replace(events, pixels=self._pixel_reader.read(events))
        self._guard.add(events)
        rows = dl2_tables(events, self._predict(events))[f"{self._state['group']}/{self.prefix}"]
        table = Table(rows, meta=self._attributes)
        for name in table.colnames:
            table[name].unit = UNITS.get(name.removeprefix(f"{self.prefix}_"))
        masks = table[f"{self.prefix}_telescopes"]
        table[masks.name] = np.fromiter((self._array.tel_id[mask] for mask in masks.data), object)
        return table


def _load(name: str) -> "Model":
    from rayknit.stereo.inference.model import load_model

    try:
        # The reconstructor's own guard remembers earlier events.
        return load_model(name, "cpu", allow_mismatch=True)
    except InputError as error:
        raise ToolConfigurationError(str(error)) from None


def _reference(model: "Model") -> str:
    """Return what loads the model from anywhere: its shipped name, or else its full path."""
    if model.path is None:
        raise InputError("ctapipe's tools need a model that has been saved to a file.")
    return str(model.path.resolve() if model.name == model.path.name else model.name)


def _with_pointing(images: Table) -> Table:
    """Take the array's pointing where the table loader finds none for the telescopes."""
    if "telescope_pointing_altitude" in images.colnames:
        return images
    if (images["subarray_pointing_frame"] != _ALT_AZ_FRAME).any():
        raise InputError("ctapipe gives no pointing for this file. Use rayknit stereo apply.")
    images["telescope_pointing_altitude"] = images["subarray_pointing_lat"]
    images["telescope_pointing_azimuth"] = images["subarray_pointing_lon"]
    return images
