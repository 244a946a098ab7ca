"""A user's arrays as skies, once they have passed the checks."""

import math
from typing import Any

import numpy as np
import torch

from rayknit.errors import InputError
from rayknit.sky.inputs.observatories import Observatory
from rayknit.sky.skies import Skies, in_eev

# Where log10(E / eV), log10(E / GeV), and either logarithm of E / EeV lie for cosmic rays.
_LOGARITHMS = ((17, 21.5), (9, 12.5), (0, 6))
_MAX_ENERGY_EEV = 1e4
# The resolution moves events across the edge of the field of view, but not this far.
_EDGE_TOLERANCE_RESOLUTIONS, _USUAL_RESOLUTION_DEG = 5, 1.0
_DEC_GRID_DEG = torch.linspace(-90, 90, 721)
# Isotropy leaves a tenth of the sphere empty in fewer than 1e-9 of the skies of this size.
_EMPTY_CAP_SIN_DEC, _FEWEST_EVENTS = 0.8, 200
# Sources can. But they make cells scatter along their band of declination by more than this share,
# or they sit at the pole and fade so fast that the outer bands get about sqrt(n_events).
_CELLS, _MOST_SCATTER, _LEAST_OUTER_ROOTS = (4, 8), 0.35, 4


def checked_skies(directions: Any, energies: Any, charges: Any, site: Observatory) -> Skies:
    """Return the arguments of `Model.score` as skies, if `site` can have seen them."""
    has_unit = hasattr(energies, "unit")
    try:
        directions, energies = _numbers(directions), _numbers(in_eev(energies))
        charges = None if charges is None else _numbers(charges)
    except ValueError as error:
        raise InputError(f"Give numbers, as many for each sky, and EeV: {error}") from None
    if energies.ndim != 2 or directions.shape != (*energies.shape, 3) or not energies.size:
        raise InputError(
            "Directions need the shape (n_skies, n_events, 3) and energies (n_skies, n_events), "
            f"not {directions.shape} and {energies.shape}."
        )
    if charges is not None and charges.shape != energies.shape:
        raise InputError(f"Charges need the shape {energies.shape}, not {charges.shape}.")
    low, high = energies.min(), energies.max()
    if not 0 < low <= high < _MAX_ENERGY_EEV:
        raise InputError(f"Energies must be in EeV, above 0 and below {_MAX_ENERGY_EEV:,.0f}.")
    if not has_unit and any(start < low and high < end for start, end in _LOGARITHMS):
        raise InputError(
            f"Energies must be in EeV, and these run from {low:.4g} to {high:.4g}, as logarithms "
            "do. If they are in EeV all the same, pass them as an astropy quantity."
        )
    skies = Skies.from_arrays(directions, site.scaled(energies), charges)
    if not ((skies.directions.norm(dim=-1) - 1).abs() < 1e-3).all():
        raise InputError("Directions must be unit vectors.")
    if site.exposure.is_uniform:
        _refuse_partial_sky(skies.directions)
    else:
        _refuse_unseen(skies.directions, site)
    return skies


def _numbers(values: Any) -> np.ndarray:
    """Return a plain array. A masked value becomes NaN, and so is refused."""
    return np.asarray(np.ma.asarray(values, float).filled(np.nan))


def _refuse_unseen(directions: torch.Tensor, site: Observatory) -> None:
    seen = _DEC_GRID_DEG[site.exposure.density_at(_DEC_GRID_DEG.deg2rad().sin()) > 0]
    dec = directions[..., 2][site.exposure.density(directions) == 0].clamp(-1, 1).asin().rad2deg()
    reach = _EDGE_TOLERANCE_RESOLUTIONS * (site.angular_resolution_deg or _USUAL_RESOLUTION_DEG)
    outside = torch.searchsorted(seen, dec - reach) == torch.searchsorted(seen, dec + reach)
    if outside.any():
        raise InputError(
            f"{outside.sum()} of the events lie outside the field of view of '{site.name}', the "
            f"first at declination {dec[outside][0]:.0f}°. Check the observatory, and that the "
            "directions are in ICRS."
        )


def _refuse_partial_sky(directions: torch.Tensor) -> None:
    """Refuse skies that all leave a pole empty, if the first fills the rest as a site would."""
    for pole, sign in ("north", 1), ("south", -1):
        height, n_events = sign * directions[..., 2], directions.shape[1]
        if (edge := float(height.max())) > _EMPTY_CAP_SIN_DEC or n_events < _FEWEST_EVENTS:
            continue
        ra = directions[0, :, 1].atan2(directions[0, :, 0])
        bounds = (-1, max(float(height[0].max()), -1)), (-math.pi, math.pi)
        counts = np.histogram2d(height[0].numpy(), ra.numpy(), _CELLS, bounds)[0]
        mean = counts.mean(axis=1, keepdims=True).clip(min=1)
        is_even = np.sum((counts - mean) ** 2 / mean) < _MOST_SCATTER**2 * n_events
        if is_even and counts[len(counts) // 2 :].sum() > _LEAST_OUTER_ROOTS * math.sqrt(n_events):
            raise InputError(
                f"No event lies {pole} of declination {sign * math.degrees(math.asin(edge)):.0f}°, "
                "and no source explains that: this is not a full sky. Name the observatory that "
                'saw it, in place of "uniform".'
            )
