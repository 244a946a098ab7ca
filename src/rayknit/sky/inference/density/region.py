"""Simulate what the limits under one field need: each smearing, and in it each density."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rayknit.sky.inference.density.assumptions import LimitSettings
from rayknit.sky.inference.density.construction import BAND, FEWEST_SKIES, Bound, Test, band, scan
from rayknit.sky.inference.density.results import FieldLimit
from rayknit.sky.inference.significance import NullSampler, SignalSampler
from rayknit.sky.inference.significance.scorer import POPULATIONS, Draw
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.population.scenario import Population
from rayknit.sky.skies import Skies

# Shares of `n_skies`: a piece of work, which is also what every density gets; and what decides
# the expected limits and that for any smearing. Other points of the region get half of the latter.
_PIECE_SHARE, _LESSER_SHARE = 1 / 30, 1 / 4
_FEWEST_LESSER = 1000  # They give a limit to about 10%.


class SimulatedList(NamedTuple):
    """A list as it is simulated: with its own energies, exposure, threshold and resolutions."""

    population: Population
    energy_eev: Tensor
    exposure: Exposure


def draw_lists(
    lists: Sequence[SimulatedList], by_rank: bool, n_skies: int, generator: torch.Generator
) -> Skies:
    """Draw skies in which all lists see one universe. Their events follow each other."""
    if len(lists) == 1:
        return lists[0].population.draw_given(*lists[0][1:], n_skies, generator, by_rank)
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    parts = [
        population.draw_given(energy_eev, exposure, n_skies, generator, by_rank, universe_seed=seed)
        for population, energy_eev, exposure in lists
    ]
    sites = [torch.full_like(one.energy_eev, k, dtype=torch.long) for k, one in enumerate(parts)]
    return Skies(
        torch.cat([one.directions for one in parts], dim=1),
        torch.cat([one.energy_eev for one in parts], dim=1),
        recorded_by=torch.cat(sites, dim=1),
    )


class DensityScan:
    """The skies of one field and one smearing, at each density. They are kept as they are made."""

    def __init__(
        self,
        sampler: NullSampler,
        lists: Sequence[SimulatedList],
        settings: LimitSettings,
        smearing_deg: float,
        n_skies: int,
    ) -> None:
        self.field, self.smearing_deg = lists[0].population.field, smearing_deg
        self.settings, self.densities = settings, settings.densities()
        self._null = sampler.distribution.direct
        universe = replace(settings.universe, smearing_deg=smearing_deg)
        cases = [
            [
                one._replace(population=replace(one.population, density=rho, universe=universe))
                for one in lists
            ]
            for rho in self.densities.tolist()
        ]
        by_rank = settings.energies == "ranked"
        draws: list[Draw] = [partial(draw_lists, case, by_rank) for case in cases]
        key = [[one.population for case in cases for one in case], by_rank]
        size = max(math.ceil(n_skies * _PIECE_SHARE), FEWEST_SKIES)
        self._signal = SignalSampler(sampler, draws, POPULATIONS, key, size)
        if sampler.workers.scheduler is None:
            for one in cases[0]:
                one.population.lens()  # Here it is made on all cores, and not inside one piece.

    def _simulate(self, wanted: Mapping[int, int]) -> list[np.ndarray]:
        description = f"Populations, {self.field}, smearing {self.smearing_deg:g}°"
        return [one[:, 0] for one in self._signal.at_least(wanted, description)]

    def limits(
        self, score: float, p_value: float, n_lower: int, n_upper: int, n_expected: int = 0
    ) -> FieldLimit:
        """Return the limits for a score, with so many skies at the densities that decide each."""
        confidence = self.settings.confidence
        lower, *expected = (
            Test.of(at, self._null, self.settings.construction, confidence)
            for at in (score, *np.quantile(self._null, BAND[::-1] if n_expected else []))
        )
        upper = Test.upper(score, confidence)
        # No density clusters less than isotropy, so none is too high unless isotropy is excluded.
        is_open = p_value >= 1 - confidence
        n_skies = dict.fromkeys(expected, n_expected) | ({} if is_open else {upper: n_upper})
        n_skies[lower] = lower.skies_for(n_lower)
        scores = scan(self._simulate, len(self.densities), n_skies)
        return FieldLimit(
            self.field,
            self.smearing_deg,
            self.densities,
            scores,
            lower.bound(self.densities, scores),
            lower.levels(scores),
            Bound(None, outside="above") if is_open else upper.bound(self.densities, scores),
            upper.levels(scores),
            *band(expected, self.densities, scores),
        )


def scan_region(
    sampler: NullSampler,
    lists: Sequence[SimulatedList],
    settings: LimitSettings,
    score: float,
    p_value: float,
    n_skies: int,
) -> list[FieldLimit]:
    """Return the limits at each smearing. Those that are quoted get the most skies."""
    n_lesser = min(max(math.ceil(n_skies * _LESSER_SHARE), _FEWEST_LESSER), n_skies)
    n_least = n_lesser // 2
    assumed, *others = (
        DensityScan(sampler, lists, settings, smearing_deg, n_skies)
        for smearing_deg in settings.smearings_deg()
    )
    first = assumed.limits(score, p_value, n_skies, n_skies, n_lesser)
    found = {one: one.limits(score, p_value, n_least, n_least) for one in others}
    while found and (weakest := min(found, key=lambda one: found[one].observed.rank)) in others:
        others.remove(weakest)
        found[weakest] = weakest.limits(score, p_value, n_lesser, n_least)
    return sorted([first, *found.values()], key=lambda one: one.smearing_deg)
