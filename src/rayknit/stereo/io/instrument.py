"""The telescopes and the site that a ctapipe file describes."""

from functools import cache

import numpy as np

from rayknit.errors import InputError
from rayknit.stereo.events.batch import Array
from rayknit.stereo.events.pixels import Camera
from rayknit.stereo.events.site import SIMULATION_UNITS, Site
from rayknit.stereo.io.tables import TableFile

MAX_TELESCOPES = 1000

_LAYOUT = "configuration/instrument/subarray/layout"
_TELESCOPES = "configuration/instrument/telescope"
_RUNS = "configuration/simulation/run"


def read_array(file: TableFile, n_flags: int) -> Array:
    """Return the telescopes. The trigger table's masks, of length `n_flags`, must fit them."""
    layout, optics = file.table(_LAYOUT), file.table(f"{_TELESCOPES}/optics")
    if len(layout) > MAX_TELESCOPES:
        raise InputError(
            f"{file.path} has {len(layout)} telescopes; the limit is {MAX_TELESCOPES}."
        )
    rows = layout.require("tel_id", "optics_index", "camera_index").read()
    position = np.stack([layout.convert(rows, f"pos_{axis}", "m") for axis in "xyz"], axis=1)
    faults = {
        "repeats a telescope id": len(set(rows["tel_id"])) < len(rows),
        "has a position that is not finite": not np.isfinite(position).all(),
        "names optics that are not described": (rows["optics_index"] >= len(optics)).any(),
        f"has {len(rows)} telescopes, and the trigger table {n_flags}": n_flags != len(rows),
    }
    for fault in filter(faults.get, faults):
        raise InputError(f"The array layout of {file.path} {fault}.")
    areas = optics.convert(optics.read(), "mirror_area", "m**2")
    pixels = {
        camera: len(file.table(f"{_TELESCOPES}/camera/geometry_{camera}"))
        for camera in set(rows["camera_index"])
    }
    return Array(
        rows["tel_id"].astype(np.int64),
        position.astype(float),
        areas[rows["optics_index"]].astype(float),
        np.array([pixels[camera] for camera in rows["camera_index"]]),
    )


def read_cameras(file: TableFile) -> list[Camera]:
    """Return each telescope's camera, at the effective focal length where the file has one."""
    rows, optics = file.table(_LAYOUT).read(), file.table(f"{_TELESCOPES}/optics")
    effective, equivalent = (
        optics.convert(optics.read(), f"{kind}_focal_length", "m")
        for kind in ("effective", "equivalent")
    )
    focal_length = np.where(effective > 0, effective, equivalent)[rows["optics_index"]]

    @cache
    def camera(index: int, focal_length_m: float) -> Camera:
        table = file.table(f"{_TELESCOPES}/camera/geometry_{index}")
        x, y = (table.convert(table.read(), f"pix_{axis}", "m") for axis in "xy")
        return Camera.from_focal_plane(x, y, focal_length_m)

    return list(map(camera, rows["camera_index"], focal_length))


def array_name(file: TableFile) -> str:
    """Return what the file calls its array."""
    return file.table(_LAYOUT).attribute("SUBARRAY") or ""


def read_site(file: TableFile) -> Site:
    """Return what the file says of its site, and refuse simulation runs of different sites."""
    itrs_m = [file.table(_LAYOUT).number(f"reference_itrs_{axis}") for axis in "xyz"]
    if not (runs := file.find(_RUNS)):
        return Site.at(itrs_m, {})
    rows, names = runs.read(), [name for name in SIMULATION_UNITS if name in runs.names]
    columns = [runs.convert(rows, name, SIMULATION_UNITS[name]) for name in names]
    first, *others = [
        Site.at(itrs_m, dict(zip(names, values, strict=True)))
        for values in dict.fromkeys(zip(*columns, strict=True)) or [()]
    ]
    for difference in filter(None, map(first.difference, others)):
        raise InputError(f"The runs of {file.path} were simulated for two sites: {difference}.")
    return first
