"""What is compared: the events' outputs, each telescope type's images, and each telescope."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rayknit.stereo.agreement.event_set import Columns, EventSet
from rayknit.stereo.events.batch import PARAMETERS
from rayknit.stereo.events.domain import TelescopeType

EVENTS, TELESCOPE = "events", "telescope"
GAMMANESS, SHARE, INTENSITY = "gammaness", "share of the events", "hillas_intensity"
_ENERGY, _MIGRATION, _LIGHT = "energy (TeV)", "energy / true energy", "photoelectrons"
#: Relative changes that matter however wide the distribution is. 5% in energy are 8% in the flux
#: of a source like the Crab.
TOLERANCES = {_ENERGY: 0.05, _MIGRATION: 0.05, _LIGHT: 0.1, INTENSITY: 0.1, SHARE: 0.15}
#: The image parameters that are compared for each single telescope, beside its intensity.
OF_A_TELESCOPE = ("hillas_width", "morphology_n_pixels")
# The others say where the source is, and nothing about the telescope.
_SHAPES = [
    name
    for name in PARAMETERS
    if name not in (INTENSITY, "hillas_fov_lon", "hillas_fov_lat")
    and name[-3:] not in ("phi", "psi")
]
# Their sign is that of an image's axis, which is arbitrary.
_UNSIGNED = ("hillas_skewness", "timing_slope")


@dataclass(frozen=True)
class Quantities:
    """Columns whose rows are events of both sets, or images of them.

    Attributes
    ----------
    event
        Each row's event.
    size
        Values are compared among rows of a like size, unless this is None.
    """

    group: str
    event: np.ndarray
    size: np.ndarray | None
    columns: Columns


def quantities(
    both: EventSet, types: Sequence[TelescopeType], tel_ids: Sequence[int]
) -> Iterator[Quantities]:
    """Yield all that is compared. The `tel_ids` are those that mean one telescope in both sets."""
    events, images, rows = both.events, both.images, np.arange(len(both))
    size, columns = events["true_energy" if both.has_truth else "light"], {}
    if "gh_score" in events:
        energy = events["reco_energy"]
        columns = {GAMMANESS: events["gh_score"], _ENERGY: energy}
        if "direction_error" in events:
            columns["stated direction error (°)"] = events["direction_error"]
        if "energy_error" in events:
            columns["stated energy error / energy"] = events["energy_error"] / energy
        if both.has_truth:
            columns |= {_MIGRATION: energy / size, "direction error (°)": events["miss_deg"]}
    # Without truth, the light is what the weights were fitted to.
    if both.has_truth:
        columns[_LIGHT] = events["light"]
    yield Quantities(EVENTS, rows, size, columns | {"good images": events["multiplicity"]})

    for row, kind in enumerate(types):
        yield from _of_images(
            images,
            f"{kind.mirror_area_m2:.0f} m², {kind.n_pixels} pixels",
            images["type"] == row,
            _SHAPES,
        )
    for tel_id in tel_ids:
        group, own = f"{TELESCOPE} {tel_id}", images["tel_id"] == tel_id
        took_part = np.bincount(images["event"][own], minlength=len(rows))
        yield Quantities(group, rows, size, {SHARE: took_part})
        yield from _of_images(images, group, own, OF_A_TELESCOPE)


def _of_images(
    images: Columns, group: str, chosen: np.ndarray, names: Sequence[str]
) -> Iterator[Quantities]:
    own = dict(zip(PARAMETERS, images["parameters"][chosen].T, strict=True))
    event = images["event"][chosen]
    yield Quantities(group, event, None, {INTENSITY: own[INTENSITY]})
    columns = {name: abs(own[name]) if name in _UNSIGNED else own[name] for name in names}
    yield Quantities(group, event, own[INTENSITY], columns)
