"""The origin of one event."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from rayknit.core.summary import Summarised
from rayknit.errors import InputError
from rayknit.sky.inputs import Catalogue
from rayknit.sky.origins import horizon
from rayknit.sky.origins.assumptions import OriginSettings
from rayknit.sky.origins.particles import Particle
from rayknit.sky.physics.galaxy.paths import Arrivals
from rayknit.sky.region import CatalogueObject, Region, place

CONFIDENCE = 0.95
# The real field is none of the models. Under several, each ray is blurred by this share of their
# scatter, which lets the regions hold the sources of a field that is left out.
_MODEL_ERROR = 0.8


@dataclass(frozen=True, repr=False, eq=False)
class Origin(Summarised):
    """Where one event came from.

    Attributes
    ----------
    row
        Its row in the list, from 1.
    particle
        Its direction, energy and charges, with their errors.
    tracked
        By field, the ICRS unit vector that it leads back to with its measured energy and its
        median charge, and with no turbulence.
    """

    row: int
    particle: Particle
    tracked: dict[str, np.ndarray]
    settings: OriginSettings

    @cached_property
    def region(self) -> Region:
        """The probability map of its source's direction, under all of the fields."""
        return self._region(*self.tracked)

    def region_under(self, field: str) -> Region:
        """Return the same map if this field is the true one."""
        return self._region(field)

    def _region(self, *fields: str) -> Region:
        rigidity_ev, weights = self.particle.rigidities()
        arrival = Arrivals(torch.tensor(self.particle.direction[None]))
        options = {
            "smearing": 10 * math.radians(self.settings.smearing),
            "blur": math.radians(self.particle.angular_error_deg),
        }
        rigidities = torch.tensor(rigidity_ev[:, None]).float()
        images = [arrival.images(field, rigidities, **options) for field in fields]
        centres, sigma = (torch.stack(parts) for parts in zip(*images, strict=True))
        if len(fields) > 1:
            sigma = sigma.hypot(_MODEL_ERROR * (centres.var(dim=0).sum(dim=-1) / 2).sqrt())
        return Region.from_kernels(
            centres.view(-1, 3).numpy(), sigma.view(-1).numpy(), np.tile(weights, len(fields))
        )

    @cached_property
    def _distances(self) -> np.ndarray | None:
        return horizon.distance_density(self.particle, self.settings.source_index)

    def horizon_mpc(self, confidence: float = CONFIDENCE) -> float | None:
        """Return the distance within which the source lies, or None if that is over 1000 Mpc."""
        if not 0 < confidence < 1:
            raise InputError(f"A confidence lies between 0 and 1, such as 0.95: not {confidence}.")
        return horizon.distance_within(self._distances, confidence)

    def objects(self, catalogue: Catalogue) -> list[CatalogueObject]:
        """List the objects in the 95% region and within the horizon, the most probable first.

        Beforehand each is as likely as its flux after attenuation. Objects without fluxes are
        taken to be equally luminous, and one without a distance to lie at the others' median.
        """
        flux, distance = catalogue.flux, catalogue.distance_mpc
        weights = np.ones(len(catalogue.names)) if flux is None else flux
        if distance is not None and not np.isnan(distance).all():
            known = np.nan_to_num(distance, nan=np.nanmedian(distance))
            weights = known**-2.0 if flux is None else flux
            if self._distances is not None:
                weights = weights * np.interp(known, horizon.DISTANCES_MPC, self._distances)
                # The floor keeps an object of unknown distance in the list.
                weights = np.maximum(weights, 1e-200) * ~(distance > (self.horizon_mpc() or np.inf))
        if not weights.any():
            return []
        found = self.region.objects(catalogue, CONFIDENCE, weights)
        return [item for item in found if item.probability > 0]

    def summary(self) -> tuple[str, dict[str, str]]:
        """Return the title, and the text of each line by its label."""
        particle, limit = self.particle, self.horizon_mpc()
        words = "RA {ra_deg:.1f}°, Dec {dec_deg:.1f}° (l {l_deg:.1f}°, b {b_deg:.1f}°)"
        n_parts = len(self.region.parts())
        return f"The origin of an event of {particle.energy_eev:.4g} EeV", {
            "arrival": words.format(**place(particle.direction)),
            "median charge": str(particle.charge),
            "most probable origin": words.format(**place(self.region.direction)),
            "95% region": f"{self.region.area_deg2():,.0f} deg²"
            + (f", in {n_parts} parts" if n_parts > 1 else ""),
            "source within (95%)": "no limit" if limit is None else f"{limit:.3g} Mpc",
        }
