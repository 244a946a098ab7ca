"""Cut the shipped demo files from the Geant4 sample.

    python scripts/cut_demo_slice.py showers GAMMA_TEST_FILE PROTON_TEST_FILE
    python scripts/cut_demo_slice.py night GAMMA_TEST_FILE RUN RUN
    python scripts/cut_demo_slice.py pixels GAMMA_NODE_FILE

A slice of showers is the first ones of a run, with all their uses. The night is the runs of the
simulator's part ``demo``, merged, and all the gammas of a narrower cone, for their responses. The
slice with pixels is of the part ``nodes``. The histogram of thrown showers holds expected counts,
so scaling it by the share kept keeps it right.
"""

import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np
import tables

from rayknit import stereo
from rayknit.stereo.events.batch import EventIndex
from rayknit.stereo.events.frames import frame_at
from rayknit.stereo.io.matching import ids_of

DATA = Path(__file__).parents[1] / "src/rayknit/stereo/data"
FILTERS = tables.Filters(9, "blosc:zstd", fletcher32=True)
# For each slice: the run's place in its file, and the number of showers.
SLICES = {
    "gamma": {"test": (0, 1200), "train": (1, 600)},
    "proton": {"test": (0, 720), "train": (1, 360)},
}
CONE_DEG, MANTISSA_BITS, PIXEL_SHOWERS = 2.0, 12, 32
NOT_IN_THE_NIGHT = (
    "/dl1/event/telescope/images",
    "/dl1/event/telescope/trigger",
    "/dl2",
    "/simulation/event/telescope",
)

#: Takes the path of a table and its rows, and returns the rows to keep.
Change = Callable[[str, np.ndarray], np.ndarray]


def write(sources: dict[Path, Change], name: str, left_out: tuple[str, ...]) -> None:
    """Write the changed tables of some files, one after the other. The first gives the array."""
    with tempfile.TemporaryDirectory() as scratch:
        with ExitStack() as stack:
            olds = [stack.enter_context(tables.open_file(source)) for source in sources]
            new = stack.enter_context(tables.open_file(draft := Path(scratch, name), "w"))
            olds[0].root._v_attrs._f_copy(new.root)
            if "/dl2" in left_out:
                levels = "DL1_IMAGES," * (NOT_IN_THE_NIGHT[0] not in left_out) + "DL1_PARAMETERS"
                new.root._v_attrs["CTA PRODUCT DATA LEVELS"] = np.str_(levels)
            for table in olds[0].walk_nodes("/", "Table"):
                if (path := table._v_pathname).startswith(left_out):
                    continue
                pairs = zip(olds, sources.values(), strict=True)
                parts = [change(path, old.get_node(path).read()) for old, change in pairs]
                rows = parts[0] if "/instrument/" in path else np.concatenate(parts)
                copy = new.create_table(
                    table._v_parent._v_pathname,
                    table.name,
                    rows,
                    title=table.title,
                    filters=FILTERS,
                    createparents=True,
                    chunkshape=(max(len(rows), 1),),
                )
                table.attrs._f_copy(copy)
        compact(draft, DATA / name)


def compact(source: Path, target: Path) -> None:
    """Leave out the columns' descriptions and fill values, which take more room than the data."""

    def strip(name: str, node: h5py.HLObject) -> None:
        for key in [key for key in node.attrs if key.endswith(("_DESC", "_FILL"))]:
            del node.attrs[key]

    with h5py.File(source, "r+") as old, h5py.File(target, "w", libver="v108") as new:
        old.visititems(strip)
        for name in old:
            old.copy(name, new)
        for key in old.attrs:
            new.attrs.create(key, old.attrs[key], dtype=old.attrs.get_id(key).dtype)


def first_showers(source: Path, place: int, n_showers: int) -> Change:
    with tables.open_file(source) as file:
        run = file.root.configuration.simulation.run[place]

    def change(path: str, rows: np.ndarray) -> np.ndarray:
        if key := next((key for key in ("obs_id", "sb_id") if key in rows.dtype.names), None):
            rows = rows[rows[key] == run["obs_id"]]
        if "event_id" in rows.dtype.names:
            rows = rows[rows["event_id"] // 100 <= n_showers]
        for name in {"n_showers", "n_entries", "histogram"} & set(rows.dtype.names):
            rows[name] = rows[name] * n_showers / run["n_showers"]
        return rows

    return change


def rounded(path: str, rows: np.ndarray) -> np.ndarray:
    """Round image parameters, which then take half the room."""
    for name in rows.dtype.names if "/parameters/" in path else ():
        if rows.dtype[name].kind == "f":
            mantissa, exponent = np.frexp(rows[name])
            rows[name] = np.ldexp(np.round(mantissa * 2**MANTISSA_BITS), exponent - MANTISSA_BITS)
    return rows


def narrower_cone(source: Path) -> Change:
    with stereo.EventFile(source) as file:
        truth, run = file.truth(), file.table("configuration/simulation/run").read()[0]
        axis = frame_at(*np.degrees([[run["min_alt"]], [run["min_az"]]]))[0, 2]
        depths = 1 - np.cos(np.radians([CONE_DEG, run["max_viewcone_radius"]]))
        near = 1 - frame_at(truth.alt_deg, truth.az_deg)[:, 2] @ axis < depths[0]
        kept = EventIndex(*(ids[near] for ids in file.keys()))  # noqa: SIM118

    def change(path: str, rows: np.ndarray) -> np.ndarray:
        if "max_viewcone_radius" in rows.dtype.names:
            rows["max_viewcone_radius"] = CONE_DEG
        for name in {"n_entries", "histogram"} & set(rows.dtype.names):
            rows[name] = rows[name] * depths[0] / depths[1]
        return rows[kept.rows(*ids_of(rows)) >= 0] if "event_id" in rows.dtype.names else rows

    return change


def showers(*sources: Path) -> None:
    for source, (particle, slices) in zip(sources, SLICES.items(), strict=True):
        for use, size in slices.items():
            change, images = first_showers(source, *size), "/simulation/event/telescope/images"
            write({source: change}, f"{particle}_{use}.h5", (images,))


def night(gammas: Path, *runs: Path) -> None:
    write(dict.fromkeys(runs, rounded), "runs.h5", NOT_IN_THE_NIGHT)
    write({gammas: narrower_cone(gammas)}, "gamma_near.h5", NOT_IN_THE_NIGHT)


def pixels(source: Path) -> None:
    """Leave out two telescopes, since a table's description outweighs so few rows."""
    first, absent = first_showers(source, 0, PIXEL_SHOWERS), (11, 35)
    with stereo.EventFile(source) as file:
        kept = ~np.isin(file.array.tel_id, absent)

    def change(path: str, rows: np.ndarray) -> np.ndarray:
        rows = rounded(path, first(path, rows))
        if "tels_with_trigger" in rows.dtype.names:
            rows["tels_with_trigger"] &= kept
        return rows[~np.isin(rows["tel_id"], absent)] if path.endswith("scope/trigger") else rows

    kinds = "images", "parameters"
    own = (f"/dl1/event/telescope/{kind}/tel_{n:03d}" for kind in kinds for n in absent)
    write({source: change}, "gamma_pixels.h5", ("/dl2", "/simulation/event/telescope", *own))


if __name__ == "__main__":
    warnings.simplefilter("ignore", tables.NaturalNameWarning)
    {"showers": showers, "night": night, "pixels": pixels}[sys.argv[1]](*map(Path, sys.argv[2:]))
