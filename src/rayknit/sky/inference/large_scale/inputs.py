"""What a dipole analysis takes from a list beside its directions, and its check of the exposure."""

import math
from dataclasses import replace

import numpy as np
import torch

from rayknit.errors import InputError
from rayknit.sky.inputs import EventList, Observatory
from rayknit.sky.inputs.guards import refuse_wrong_exposure
from rayknit.sky.inputs.tables.positions import read_angles
from rayknit.sky.physics import multipoles
from rayknit.sky.physics.exposure import SIN_DEC, Exposure

# The p-values take weights as small corrections. This is the largest, as a factor on their median.
_MOST_WEIGHT = 2
# Rounding, and precession since the event, move it this far from where its zenith angle allows.
_ZENITH_SLACK_DEG = 1.5
# A flux that the declinations ask for is credible down to this share of its mean.
_LEAST_FLUX = 0.25
_D_Z, _Q_ZZ = map(multipoles.COMPONENTS.index, ("d_z", "Q_zz"))


def event_weights(events: EventList, column: str | None) -> np.ndarray:
    """Return the weights in a column, scaled to a mean of 1. Without a column all are 1."""
    if column is None:
        return np.ones(len(events))
    source = replace(events.source, chosen={"event-weight": column})
    weights = source.complete(source.headings_for("event-weight")[0])
    source.refuse_rows(weights <= 0, f"the weight {column!r} is not above zero.")
    source.refuse_rows(
        np.abs(np.log(weights / np.median(weights))) > math.log(_MOST_WEIGHT),
        f"{column!r} is over a factor of {_MOST_WEIGHT} from its median. Event weights are for "
        "small changes of the exposure with time. Is it another column?",
    )
    return weights / weights.mean()


def zenith_angles(events: EventList, site: Observatory, column: str) -> np.ndarray:
    """Return a column of zenith angles in radians, if they fit the declinations at the site."""
    if site.latitude_deg is None:
        raise InputError(
            f"--zenith-column needs the site's latitude, which '{site.name}' does not have. Give "
            "the observatory by its name, or as LATITUDE:MAX_ZENITH."
        )
    zenith_deg, _ = read_angles(replace(events.source, chosen={"zenith": column}), "zenith")
    least_deg = np.abs(
        np.degrees(np.arcsin(events.directions[:, 2].clip(-1, 1))) - site.latitude_deg
    )
    events.source.refuse_rows(
        (zenith_deg < (least_deg - _ZENITH_SLACK_DEG).clip(min=0)) | (zenith_deg > 90),
        f"{column!r} is no zenith angle at which this declination is seen from latitude "
        f"{site.latitude_deg:g}°. Is it another column, or in radians or an elevation?",
    )
    return np.radians(zenith_deg)


def check_exposure(events: EventList, exposure: Exposure) -> None:
    """Refuse declinations that no credible dipole and quadrupole give through the exposure."""
    values = multipoles.harmonics(events.directions)
    sample = multipoles.Sample.of(values, exposure)
    along_meridian = multipoles.harmonics(np.outer(SIN_DEC, [0, 0, 1]))
    flux = np.ones_like(SIN_DEC)
    for found in (multipoles.fit([sample], n) for n in (multipoles.N_DIPOLE, len(sample.mean))):
        if found is not None:
            zonal = [index for index in (_D_Z, _Q_ZZ) if index < len(found.values)]
            fitted = 1 + along_meridian[:, zonal] @ found.values[zonal]
            flux = fitted if fitted.min() >= _LEAST_FLUX else flux
    density = exposure.density_at(torch.from_numpy(SIN_DEC)).numpy()
    cure = "--right-ascension-only"
    refuse_wrong_exposure(events, Exposure(exposure.name, density * flux), cure)
