"""Checks that files are fit to train on."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rayknit.errors import InputError
from rayknit.output import PathLike
from rayknit.stereo.events.batch import FIRST_HADRON_ID, Array, Events, Truth, describe_ids
from rayknit.stereo.events.domain import TelescopeType, TrainingRange, type_rows, types_in
from rayknit.stereo.events.selection import bright_images
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.io.reader import EventFile

_FIRST_EVENTS, _LOW_SHARE = 1000, 0.005
MAX_EVENTS = 400_000_000
CLASSES = ("protons", "gamma rays")


def survey(
    paths: Sequence[PathLike], subarray: Subarray, pixels: bool = False
) -> tuple[int, TrainingRange]:
    """Open every file before the long work. Return the number of events, and the instrument."""
    files: list[EventFile] = []
    firsts, n_telescopes = [], set()
    for path in paths:
        with EventFile(path) as file:
            file.image_tables()
            n_telescopes.add(len(subarray.ids_in(file.array, str(path))))
            if pixels:
                first = next(file.chunks(_FIRST_EVENTS))
                bright = bright_images(first)
                firsts.append(
                    (file.array, first.telescope[bright], first.column("intensity_min")[bright])
                )
        files.append(file)
        if apart := files[0].site.difference(file.site):
            raise InputError(f"{paths[0]} and {path} were simulated for different sites: {apart}.")
    if (n_events := sum(map(len, files))) > MAX_EVENTS:
        raise InputError(f"The files hold {n_events:,} events; the limit is {MAX_EVENTS:,}.")
    site = max((file.site for file in files), key=lambda site: any(site.field))
    types = types_in(file.array for file in files)
    thresholds = _thresholds(types, firsts) if pixels else ()
    known = TrainingRange(types, site, threshold_pe=thresholds, one_telescope=n_telescopes == {1})
    return n_events, known


def _thresholds(
    types: Sequence[TelescopeType], images: Sequence[tuple[Array, np.ndarray, np.ndarray]]
) -> tuple[float, ...]:
    """Find each type's lower tail cut: the faintest pixel of many images lies just above it."""
    kind = np.concatenate([type_rows(types, array)[telescope] for array, telescope, _ in images])
    faintest = np.concatenate([charges for *_, charges in images])
    # A type without images here takes the others' value.
    groups = [faintest[(kind == row) & (faintest > 0)] for row in range(len(types))]
    groups = [group if len(group) else faintest[faintest > 0] for group in groups]
    if not len(groups[0]):
        raise InputError("The files' first events have no intensity_min to tell the cleaning by.")
    return tuple(
        np.floor(10 * np.quantile(group, _LOW_SHARE) + 0.01).item() / 10 for group in groups
    )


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
