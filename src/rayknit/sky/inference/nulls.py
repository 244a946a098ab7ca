"""The null hypothesis of an analysis, as a user names it."""

from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import torch

from rayknit.errors import InputError
from rayknit.sky.inputs import Dataset, select_events
from rayknit.sky.physics.dipole import Dipole
from rayknit.sky.physics.multipoles import fit_dipole
from rayknit.sky.simulate import Isotropic, Scrambled
from rayknit.sky.simulate.fitted_dipole import LARGEST_FITTED, FittedDipole
from rayknit.sky.skies import Skies

NullName: TypeAlias = Literal["isotropic", "scrambled", "dipole"]
NullLike: TypeAlias = NullName | Dipole


def kind_of(null: NullLike) -> str:
    """Return ``isotropic``, ``scrambled``, ``fitted dipole`` or ``given dipole``."""
    if isinstance(null, Dipole):
        return "given dipole"
    if not isinstance(null, str) or null not in get_args(NullName):
        raise InputError(
            "The null must be 'isotropic' or 'scrambled', 'dipole' to fit one, or a sky.Dipole; "
            f"not '{null}'."
        )
    return "fitted dipole" if null == "dipole" else null


def null_skies(data: Dataset, sky: Skies, null: NullLike) -> Isotropic:
    """Return the null skies of a data set, whose events are `sky`.

    What they keep is sorted, so that the order of the rows does not matter.
    """
    kind, exposure = kind_of(null), data.null_exposure
    columns = {"recorded_by": sky.recorded_by, "charge": sky.charge, "energy_eev": sky.energy_eev}
    given = {name: values[0] for name, values in columns.items() if values is not None}
    sin_dec = sky.directions[0, :, 2]
    order = torch.from_numpy(np.lexsort([sin_dec, *given.values()]))
    kept: dict[str, Any] = {name: values[order] for name, values in given.items()}
    if kind == "isotropic":
        return Isotropic(exposure, **kept)
    if kind == "scrambled":
        return Scrambled(exposure, **kept, sin_dec=sin_dec[order])

    exposure = exposure.with_dipole(null if isinstance(null, Dipole) else _fitted(data))
    for events, part in zip(data.lists, exposure.parts, strict=True):
        select_events(events, part, data.min_energy_eev)
    if isinstance(null, Dipole):
        return Isotropic(exposure, **kept)
    mean = torch.tensor(data.directions.mean(axis=0).round(7))
    return FittedDipole(exposure, **kept, mean_direction=mean)


def _fitted(data: Dataset) -> Dipole:
    pairs = zip(data.lists, data.observatories, strict=True)
    vector = fit_dipole([(events.directions, site.exposure) for events, site in pairs])
    dipole = Dipole.from_vector(vector.round(7))
    if dipole.amplitude > LARGEST_FITTED:
        raise InputError(
            f"The dipole that fits {data.events.name} is {dipole}. Above {LARGEST_FITTED:.0%} that "
            "is no background: the events are too few to fit one, or one source outshines the "
            "sky, or the observatory is another. Give a dipole with --dipole, or another --null."
        )
    return dipole
