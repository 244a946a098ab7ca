"""What each object of a catalogue sends to the Galaxy."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from rayknit.errors import InputError
from rayknit.sky.correlation.assumptions import AUGER_SOURCES, LOCAL_GROUP_EDGE_MPC, Assumptions
from rayknit.sky.inputs import Catalogue
from rayknit.sky.physics.propagation import DISTANCES_MPC, ENERGY_EDGES_EEV
from rayknit.sky.population.universe import Universe, arrivals

_N_NAMED = 5
# Beyond it the attenuation would leave only the nearest object, on the word of a few events.
_HIGHEST_EEV = 150
_CURE = "If it has them, name their column: --distance-column, --redshift-column."


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects of a catalogue that take part.

    Attributes
    ----------
    indices
        Their places in the catalogue.
    brightness
        Their weights before the attenuation.
    distance_mpc
        NaN where it is not known.
    notes
        What the reader has to know about their choice and their weights.
    """

    indices: np.ndarray
    directions: np.ndarray
    brightness: np.ndarray
    distance_mpc: np.ndarray
    attenuation: Universe | float | None
    notes: tuple[str, ...]

    @classmethod
    def chosen(cls, catalogue: Catalogue, assumed: Assumptions) -> "Objects":
        """Keep the objects within the range of distances, and those whose distance is unknown."""
        name = "The catalogue" if catalogue.source is None else catalogue.source.name
        distance = catalogue.distance_mpc if assumed.uses_distances else None
        distance = np.full(len(catalogue.names), np.nan) if distance is None else distance
        brightness, unknown = _brightness(catalogue, name, assumed, distance), np.isnan(distance)
        nearest, farthest = assumed.min_distance_mpc, assumed.max_distance_mpc or np.inf
        notes = []
        if unknown.all():
            is_cut = nearest not in (0, LOCAL_GROUP_EDGE_MPC) or assumed.max_distance_mpc
            if is_cut or assumed.attenuation not in ("auger", "none"):
                raise InputError(f"{name} has no distances to attenuate or to choose by. {_CURE}")
            if assumed.attenuation != "none":
                notes.append(f"{name} has no distances, so nothing is attenuated. {_CURE}")
        elif unknown.any() and (assumed.attenuation != "none" or assumed.max_distance_mpc):
            notes.append(
                f"Objects with no distance are kept, with the mean attenuation of the others: "
                f"{_listed(catalogue, unknown, brightness)}."
            )
        if (near := distance < nearest).any():
            notes.append(
                f"Objects within {nearest:g} Mpc are left out (--min-distance): "
                f"{_listed(catalogue, near, brightness)}."
            )
        (kept,) = np.nonzero(~near & ~(distance > farthest) & (brightness > 0))
        if not len(kept):
            raise InputError(
                f"{name} has no object with a flux from {nearest:g} to {farthest:g} Mpc."
            )
        named = {"auger": AUGER_SOURCES, "none": None}
        given = assumed.attenuation
        attenuation = named[given] if isinstance(given, str) else given
        return cls(
            kept,
            catalogue.directions[kept],
            brightness[kept] / brightness[kept].max(),
            distance[kept],
            None if unknown[kept].all() else attenuation,
            tuple(notes),
        )

    def shares(self, energy_eev: np.ndarray, *, above: bool) -> np.ndarray:
        """Return each object's share of the flux at or `above` energies, ``(n_objects, n)``."""
        weights = self.brightness[:, None].repeat(len(energy_eev), axis=1)
        if self.attenuation is not None:
            known = ~np.isnan(self.distance_mpc)
            at = self.distance_mpc[known], energy_eev.clip(max=_HIGHEST_EEV)
            passing = _passing(self.attenuation, *at, above)
            weights[known] *= passing
            weights[~known] *= np.average(passing, axis=0, weights=self.brightness[known])
        return weights / weights.sum(axis=0)


def _brightness(
    catalogue: Catalogue, name: str, assumed: Assumptions, distance_mpc: np.ndarray
) -> np.ndarray:
    source = catalogue.source
    if assumed.weights != "flux" and source and source.chosen.keys() & {"flux", "magnitude"}:
        raise InputError(
            f"With the weights '{assumed.weights}' the fluxes are not used. Name none."
        )
    if assumed.weights == "equal":
        return np.ones(len(distance_mpc))
    if assumed.weights == "candle":
        if (unknown := np.isnan(distance_mpc)).any():
            missing = _listed(catalogue, unknown, distance_mpc)
            raise InputError(
                f"{name}: standard candles need distances, and these lack one: {missing}."
            )
        return distance_mpc**-2
    if catalogue.flux is None:
        cure = "Give --flux-column or --magnitude-column, or --weights equal or candle."
        raise (
            source.missing("fluxes or magnitudes", cure)
            if source
            else InputError(f"{name} has no fluxes. {cure}")
        )
    return catalogue.flux


def _listed(catalogue: Catalogue, chosen: np.ndarray, brightness: np.ndarray) -> str:
    """Name the brightest of the objects that a mask chooses, and count the rest."""
    indices = np.flatnonzero(chosen)[np.argsort(-brightness[chosen], kind="stable")]
    names = ", ".join(catalogue.names[index] for index in indices[:_N_NAMED])
    return names + f" and {len(indices) - _N_NAMED:,} more" * (len(indices) > _N_NAMED)


def _passing(
    attenuation: Universe | float, distance_mpc: np.ndarray, energy_eev: np.ndarray, above: bool
) -> np.ndarray:
    """Return the flux from each distance, without its 1 / d² and in any unit, by energy."""
    if not isinstance(attenuation, Universe):
        return np.exp((distance_mpc.min() - distance_mpc[:, None]) / attenuation)
    flux, edges = arrivals(attenuation).source.sum(axis=2), np.log(ENERGY_EDGES_EEV)
    axes = np.log(DISTANCES_MPC), edges[:-1] if above else (edges[:-1] + edges[1:]) / 2
    logarithm = np.log((flux[:, ::-1].cumsum(axis=1)[:, ::-1] if above else flux).clip(1e-300))
    for axis, at in (1, energy_eev), (0, distance_mpc):
        between = make_interp_spline(axes[axis], logarithm, k=1, axis=axis)
        logarithm = between(np.log(at).clip(*axes[axis][[0, -1]]))
    return np.exp(logarithm - logarithm.max(axis=0))
