"""One source over an isotropic background (Bister et al. 2021, section 2.1)."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import torch
from pydantic import PlainSerializer
from torch import Tensor

from rayknit.core import sphere
from rayknit.core.settings import NonNegative, Share, Whole, validated, within
from rayknit.errors import InputError
from rayknit.sky.inputs import get_exposure
from rayknit.sky.physics.composition import SMALLEST_QUANTILE, Nuclei, charge_at, smeared
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.physics.galaxy.maps import straight_line_map
from rayknit.sky.physics.spectrum import Spectrum
from rayknit.sky.simulate.null import Background
from rayknit.sky.skies import MAX_EVENTS, Skies

# The paper's training draws D from a Gaussian with a lower cut, and states none of the three.
# These are JF12's mean and width, cut at the T of that training.
_D_MEAN, _D_WIDTH, _D_CUT = 5.6, 3.7, 2.8
_MAX_CANDIDATES = 2**20  # Events proposed to the exposure at once; it bounds the memory.

EventCount = Annotated[int, within(1, MAX_EVENTS)]
# Not an `Observatory`, whose resolutions would compete with the scenario's own.
ObservatorySetting = Annotated[str | Path | Exposure, PlainSerializer(str)]
Coherent = NonNegative | Literal["map", "gaussian"]
Turbulent = NonNegative | Literal["map"]


@validated
class SingleSource:
    """Skies in which exactly `n_signal` of `n_events` come from one source.

    An event of rigidity R = E / Z is moved by D / R along a great circle of random orientation,
    and blurred by a Fisher distribution of width T / R per axis.

    Attributes
    ----------
    composition
        The source's events: a `Composition`, ``"mixed"``, ``"light"``, an element up to iron by
        name, symbol or charge, or shares as in ``"N:0.7,Si:0.3"``.
    observatory
        As for `get_exposure`. The middle of the pattern is drawn from the exposure, and its
        events are accepted in proportion to the exposure.
    coherent, turbulent
        D and T in rad EV. With ``"map"`` they are those of JF12 in one random direction; D can
        also be the ``"gaussian"`` of the paper's training.
    angular_resolution_deg, energy_resolution
        The detector's widths, per axis and in ln E. `spectrum` is the measured one.
    charge_resolution
        If set, each event gets an estimate of its charge, with this width in ln Z.
    """

    n_events: EventCount = 1000
    n_signal: Whole = 18
    composition: Nuclei = "helium"
    observatory: ObservatorySetting = "uniform"
    spectrum: Spectrum = Spectrum()
    coherent: Coherent = "map"
    turbulent: Turbulent = "map"
    angular_resolution_deg: NonNegative = 0.0
    energy_resolution: Share = 0.0
    charge_resolution: NonNegative | None = None

    def __post_init__(self) -> None:
        if self.n_signal > self.n_events:
            raise InputError(f"A source cannot give {self.n_signal} of {self.n_events} events.")

    @cached_property
    def exposure(self) -> Exposure:
        """The observatory's exposure."""
        return get_exposure(self.observatory)

    def null(self) -> Background:
        """Return the same skies without the source."""
        return Background(self.exposure, self.n_events, self.spectrum, self.charge_resolution)

    def draw(self, n_skies: int, generator: torch.Generator) -> Skies:
        """Draw skies, on the generator's device. The source's events come first."""
        skies = self.null().draw(n_skies, generator)
        coherent, turbulent = self._deflections(n_skies, generator)
        middle = self.exposure.sample((n_skies,), generator)
        along = sphere.random_tangents(middle, generator)
        half = coherent.new_full((1,), 0.5)
        back = -coherent * charge_at(self.composition, half) / self.spectrum.energy_at(half)
        source, tangent = sphere.move(middle, along, back), sphere.move(along, -middle, back)

        sky = torch.arange(n_skies, device=generator.device).repeat_interleave(self.n_signal)
        patterns = torch.cat([source, tangent, coherent[:, None], turbulent[:, None]], dim=1)
        events = self._seen_events(patterns[sky], generator).view(n_skies, self.n_signal, 5)
        skies.directions[:, : self.n_signal] = events[..., :3]
        skies.energy_eev[:, : self.n_signal] = events[..., 3]
        if skies.charge is not None and self.charge_resolution is not None:
            quantile = sphere.uniform((n_skies, self.n_signal), generator)
            estimates = smeared(events[..., 4], self.charge_resolution, quantile)
            skies.charge[:, : self.n_signal] = estimates
        member = (torch.arange(self.n_events, device=sky.device) < self.n_signal).repeat(n_skies, 1)
        return replace(skies, member=member, source=source, deflection=tangent * coherent[:, None])

    def _deflections(self, n_skies: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        field, quantile = straight_line_map(), sphere.uniform((n_skies,), generator)
        pixel = (quantile * len(field.turbulent)).long().cpu().numpy()
        coherent = quantile.new_tensor(field.coherent[pixel]).norm(dim=1)
        turbulent = quantile.new_tensor(field.turbulent[pixel])
        if self.coherent == "gaussian":
            cut = torch.special.ndtr(torch.tensor((_D_CUT - _D_MEAN) / _D_WIDTH))
            above = (1 - cut) * sphere.uniform((n_skies,), generator).clamp(min=SMALLEST_QUANTILE)
            coherent = _D_MEAN - _D_WIDTH * torch.special.ndtri(above)
        elif self.coherent != "map":
            coherent.fill_(self.coherent)
        return coherent, turbulent if self.turbulent == "map" else turbulent.fill_(self.turbulent)

    def _seen_events(self, patterns: Tensor, generator: torch.Generator) -> Tensor:
        """Draw one event for each row of `patterns`, until the exposure accepts it."""
        events = self._events(patterns, generator)
        if self.exposure.is_uniform:
            return events
        missing = torch.arange(len(events), device=events.device)
        candidates = events[:, None]
        while len(missing):
            bar = self.exposure.max_density * sphere.uniform(candidates.shape[:2], generator)
            seen, first = (self.exposure.density(candidates[..., :3]) > bar).max(dim=1)
            events[missing] = candidates[torch.arange(len(missing)), first]
            missing = missing[~seen]
            n_tries = max(min(2 * candidates.shape[1], _MAX_CANDIDATES // (len(missing) + 1)), 1)
            candidates = self._events(patterns[missing, None].expand(-1, n_tries, -1), generator)
        return events

    def _events(self, patterns: Tensor, generator: torch.Generator) -> Tensor:
        """Turn rows of (source, tangent, D, T) into rows of (direction, energy, charge)."""
        quantiles = sphere.uniform((3, *patterns.shape[:-1]), generator)
        energy_eev = self.spectrum.energy_at(quantiles[0])
        charge = charge_at(self.composition, quantiles[1])
        rigidity = smeared(energy_eev, self.energy_resolution, quantiles[2]) / charge
        moved = sphere.move(patterns[..., :3], patterns[..., 3:6], patterns[..., 6] / rigidity)
        resolution = rigidity.new_tensor(self.angular_resolution_deg).deg2rad()
        directions = sphere.fisher(moved, resolution.hypot(patterns[..., 7] / rigidity), generator)
        return torch.cat([directions, energy_eev[..., None], charge[..., None]], dim=-1)
