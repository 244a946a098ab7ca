import re
import shutil
import warnings

import h5py
import numpy as np
import pytest

from rayknit import stereo
from rayknit.stereo.events import frames
from rayknit.stereo.events.prediction import Prediction
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.inference.migration import FIRST_GEANT4_NORTH
from rayknit.stereo.inference.model import shipped_file
from rayknit.stereo.io.dl2 import dl2_output, dl2_tables
from rayknit.stereo.io.origin import Origin
from rayknit.stereo.io.reader import SHOWERS, EventFile


@pytest.fixture(scope="session")
def gamma_file():
    return stereo.demo_files()[0]


@pytest.fixture(scope="session")
def proton_file():
    return stereo.demo_files()[1]


@pytest.fixture(scope="session")
def model():
    return stereo.load_model("geant4-north", "cpu")


@pytest.fixture(scope="session")
def first_model():
    """The model that rayknit 0.1 shipped, for 20° north."""
    return stereo.load_model(shipped_file(FIRST_GEANT4_NORTH), "cpu")


@pytest.fixture(scope="session")
def gamma_events(gamma_file):
    """The first 400 events of the gamma-ray file, with their truth."""
    with stereo.EventFile(gamma_file) as file:
        return next(file.chunks(400, truth=True))


@pytest.fixture(scope="session")
def pixel_model(tmp_path_factory):
    """A small model that has hardly learnt. The same gamma rays stand in for its protons."""
    folder = tmp_path_factory.mktemp("pixels")
    protons = shutil.copyfile(stereo.demo_pixels(), folder / "protons.h5")
    with h5py.File(protons, "r+") as file:
        rows = file[SHOWERS][:]
        rows["true_shower_primary_id"] = 101
        file[SHOWERS][:] = rows
    changes = {"width": 32, "layers": 3, "epochs": 4, "batch_size": 64, "validation_share": 0.3}
    settings = stereo.settings_for("pixels", **changes)
    return stereo.train(
        [stereo.demo_pixels()], [protons], folder / "m", settings=settings, device="cpu"
    )


@pytest.fixture(scope="session")
def pixel_events(pixel_model):
    with stereo.EventFile(stereo.demo_pixels()) as file:
        return file.read(truth=True, cleaning=pixel_model.cleaning)


@pytest.fixture
def edit_file(tmp_path):
    """Return ``edit(source, changes, name)``, which makes a changed copy of a ctapipe file.

    `changes` maps the path of a table, or of a group of tables, to a function that takes the rows
    and returns new ones, or changes them in place. None instead of a function removes the node.
    Tables are written by PyTables, as ctapipe writes them.
    """
    import tables

    def rewrite(file, table, change):
        rows = table.read()
        changed = change(rows)
        rows = rows if changed is None else changed
        attributes = {}
        for key in table.attrs._v_attrnamesuser:
            if not (match := re.fullmatch(r"CTAFIELD_(\d+)_(.*)", key)):
                attributes[key] = table.attrs[key]
            elif (column := table.colnames[int(match[1])]) in rows.dtype.names:
                attributes[f"CTAFIELD_{rows.dtype.names.index(column)}_{match[2]}"] = table.attrs[
                    key
                ]
        parent, name = table._v_parent, table.name
        table.remove()
        new = file.create_table(parent, name, np.ascontiguousarray(rows), filters=tables.Filters())
        for key, value in attributes.items():
            new.attrs[key] = value

    def edit(source, changes, name="edited.h5"):
        target = shutil.copyfile(source, tmp_path / name)
        with warnings.catch_warnings(action="ignore"), tables.open_file(target, "r+") as file:
            for path, change in changes.items():
                node = file.get_node("/" + path.lstrip("/"))
                if change is None:
                    node._f_remove(recursive=True)
                    continue
                is_table = isinstance(node, tables.Table)
                for table in [node] if is_table else list(node._f_walknodes("Table")):
                    rewrite(file, table, change)
        return target

    return edit


@pytest.fixture(scope="session")
def at_zenith():
    """Changes for `edit_file`: the same images, seen elsewhere, and said to have another energy."""

    def changes(zenith_deg, brighter=1.0):
        def point(rows):
            rows["telescope_pointing_altitude"] = np.radians(90 - zenith_deg)

        def turn(rows):
            old, new = (
                frames.frame_at(np.full(len(rows), alt), np.zeros(len(rows)))
                for alt in (70, 90 - zenith_deg)
            )
            local = frames.into(old, frames.frame_at(rows["true_alt"], rows["true_az"])[:, 2])
            rows["true_alt"], rows["true_az"] = frames.alt_az(frames.out_of(new, local))
            rows["true_energy"] *= brighter

        return {"configuration/telescope/pointing": point, SHOWERS: turn}

    return changes


@pytest.fixture(scope="session")
def smeared(tmp_path_factory):
    """Add a made-up reconstruction with known errors to a copy of a file.

    Directions are Gaussian with a 68% radius of `radius_deg` (a number, or a range to draw
    from), energies have a 68% error of 0.2, and gammaness is a probit of two unit Gaussians that
    are 2 apart. The share `failing` of the events is not valid.
    """

    def add(path, name="Toy", radius_deg=0.1, failing=0.0, trained=(), record=None):
        from scipy.stats import norm

        out = tmp_path_factory.mktemp("smeared") / path.name
        generator = np.random.default_rng(list(name.encode()))
        with EventFile(path) as file:
            events = file.read(truth=True)
            truth, result, n = events.truth, Prediction.empty(events), len(events)
            radius = generator.uniform(np.min(radius_deg), np.max(radius_deg), n)
            offsets = generator.normal(size=(n, 2)) * radius[:, None] / np.sqrt(-2 * np.log(0.32))
            found = frames.directions(frames.frame_at(truth.alt_deg, truth.az_deg), offsets)
            result.alt_deg[:], result.az_deg[:] = frames.alt_az(found)
            result.ang_distance_uncert_deg[:] = radius
            result.energy_tev[:] = truth.energy_tev * generator.normal(1, 0.2 / norm.ppf(0.84), n)
            result.energy_uncert_tev[:] = 0.2 * truth.energy_tev
            result.gammaness[:] = norm.cdf(generator.normal(np.where(truth.primary_id, -1, 1)))
            result.is_valid[:] = generator.random(n) >= failing
            showers = np.array(trained, np.uint64)
            noted = {"provenance": {}, "training_showers": showers}
            if model := (record or {}).get("model"):
                origin = Origin.of(model["name"], model["sha256"], Subarray(), file.array)
                attributes = origin.attributes("allow_mismatch" in model)
                noted |= {"provenance": record, "attributes": attributes}
            with dl2_output(file, out, **noted) as append:
                append(dl2_tables(events, result, name))
        return out

    return add


@pytest.fixture(scope="session")
def toy_files(smeared, gamma_file, proton_file):
    """The shipped gammas and protons with the made-up reconstruction "Toy"."""
    return tuple(smeared(path, radius_deg=(0.03, 0.2)) for path in (gamma_file, proton_file))
