"""Checks that files are fit to train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.events.batch import FIRST_HADRON_ID, Events, Truth, describe_ids
from rayknit.stereo.events.domain import TrainingRange, types_in
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.io.reader import EventFile

MAX_EVENTS = 400_000_000
CLASSES = ("protons", "gamma rays")


def survey(paths: Sequence[PathLike], subarray: Subarray) -> tuple[int, TrainingRange]:
    """Open every file before the long work. Return the number of events, and the instrument."""
    files: list[EventFile] = []
    for path in paths:
        with EventFile(path) as file:
            file.image_tables()
            subarray.ids_in(file.array, str(path))
        files.append(file)
        if apart := files[0].site.difference(file.site):
            raise InputError(f"{paths[0]} and {path} were simulated for different sites: {apart}.")
    if (n_events := sum(map(len, files))) > MAX_EVENTS:
        raise InputError(f"The files hold {n_events:,} events; the limit is {MAX_EVENTS:,}.")
    site = max((file.site for file in files), key=lambda site: any(site.field))
    return n_events, TrainingRange(types_in(file.array for file in files), site)


def checked_truth(events: Events, is_gamma: bool, path: Path) -> Truth:
    """Return the events' truth, unless it is incomplete or of another particle."""
    truth = events.truth
    assert truth is not None
    wrong = truth.primary_id != 0 if is_gamma else truth.primary_id < FIRST_HADRON_ID
    if wrong.any():
        primary = truth.primary_id[wrong][0]
        name = {0: "gamma rays", 1: "electrons", 101: "protons"}.get(primary, "other particles")
        raise InputError(
            f"{path} was given as {CLASSES[is_gamma]}, but holds {name} (primary id {primary})."
        )
    known = np.column_stack([truth.energy_tev, truth.alt_deg, truth.az_deg, truth.core_m])
    if (bad := ~np.isfinite(known).all(1) | (truth.energy_tev <= 0)).any():
        ids = describe_ids(events.obs_id[bad], events.event_id[bad])
        raise InputError(f"{path} lacks the true energy, direction or core of {ids}.")
    return truth
