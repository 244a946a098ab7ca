"""Sources of heavy nuclei, seen through fields that differ from every model.

A model's field is scaled and turned on the sky, and gets a smooth random part. A source's events
are drawn from isotropic ones, by how near to it they lead back, so isotropy stays exact.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rayknit.core import sphere
from rayknit.sky.networks.mixture.field import source_size
from rayknit.sky.networks.mixture.images import turbulence
from rayknit.sky.physics.composition import smeared
from rayknit.sky.physics.galaxy import paths
from rayknit.sky.simulate.null import Background
from rayknit.sky.skies import Skies
from rayknit.sky.training.variations import MAX_SIGNAL_SHARE, log_uniform, relative_size

_POOL_SIZE = 24_000
# At a distortion of 1: the width in ln of the strength, the turn about each axis, and the random
# part's deflection in rad EV. That is about how the nine models differ from each other.
_STRENGTH_WIDTH, _TURN_DEG, _RANDOM_DEFLECTION, _MOST_DISTORTION = 0.2, 7.0, 1.5, 1.2
_N_WAVES, _WAVE_NUMBER = 12, 1.5
# Most skies have the blur of JF12's turbulence, as the other simulated skies do. The rest are
# rough: they have a factor on the model's own, the scatter of rigidities, and often a smearing.
_SHARE_ROUGH, _TURBULENCE, _SMEARING, _SHARE_SMEARED = 1 / 3, (0.6, 1.2), (0.2, 1.2), 0.4
# The energy from which silicon prevails: as measured, never, and always; and how often each holds.
_CROSSOVERS_EEV, _CROSSOVER_SHARES = ((45, 85), (1e3, 1e3), (1, 1)), (0.8, 0.12, 0.08)
_RIGIDITY_WIDTH, _RESOLUTION_DEG = 0.1, 1.0  # The energy's error, and the charges within a group.
_SIZE_AT_3_SIGMA = 0.92  # Of the size that the network assumes.

PRIOR = "nitrogen and silicon that are seen through a Galactic field"


def _random_deflection(directions: Tensor, generator: torch.Generator) -> Tensor:
    """Return the deflection by a smooth random field, with an rms of about 1."""
    waves, fields = torch.randn(2, _N_WAVES, 3, generator=generator)
    phases = math.tau * sphere.uniform((_N_WAVES,), generator)
    field = (_WAVE_NUMBER * directions @ waves.T + phases).cos() @ fields
    return torch.linalg.cross(directions, field) / math.sqrt(_N_WAVES)


def _lead_back(
    directions: Tensor,
    rigidity_ev: Tensor,
    field: str,
    random: np.random.Generator,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Return where events come from through one distorted field, and their blur."""
    distortion, is_rough = random.uniform(0, _MOST_DISTORTION), random.random() < _SHARE_ROUGH
    quantiles = sphere.uniform(rigidity_ev.shape, generator)
    rigidity_ev = smeared(rigidity_ev, _RIGIDITY_WIDTH * is_rough, quantiles)
    axis = torch.randn(3, generator=generator) * math.radians(_TURN_DEG) * distortion
    turn = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3), axis.expand(3, 3)))
    strength = math.exp(_STRENGTH_WIDTH * distortion * random.normal())
    origins, turbulent = paths.Arrivals(directions @ turn).lead_back(field, rigidity_ev / strength)
    more = _RANDOM_DEFLECTION * distortion * _random_deflection(directions, generator)
    origins = sphere.normalised(origins @ turn.T + more / rigidity_ev[:, None])
    if is_rough:
        smearing = log_uniform(random, *_SMEARING) * (random.random() < _SHARE_SMEARED)
        turbulent = (log_uniform(random, *_TURBULENCE) * turbulent).hypot(torch.tensor(smearing))
    else:
        turbulent = turbulence(directions)
    return origins, (turbulent / rigidity_ev).hypot(torch.tensor(math.radians(_RESOLUTION_DEG)))


def heavy_sources(
    null: Background,
    field: str,
    n_skies: int,
    random: np.random.Generator,
    generator: torch.Generator,
) -> Skies:
    """Draw skies with a source each, mostly a weak one, through one distortion of `field`."""
    size = max(_POOL_SIZE, 4 * null.n_events)
    pool = replace(null, n_events=size).draw(1, generator)
    directions, energy_eev = pool.directions[0], pool.energy_eev[0]
    crossovers = _CROSSOVERS_EEV[random.choice(len(_CROSSOVERS_EEV), p=_CROSSOVER_SHARES)]
    quantiles = sphere.uniform((2, size), generator)
    is_silicon = quantiles[0] < 1 / (1 + (log_uniform(random, *crossovers) / energy_eev) ** 3)
    charge = torch.where(is_silicon, 14.0, 7.0)
    origins, sigma = _lead_back(directions, energy_eev / charge, field, random, generator)

    # The pool is in random order, so its first events lead to sources by the flux seen from them.
    sources = sphere.fisher(origins[:n_skies], sigma[:n_skies], generator)
    flux = paths.fisher_ratio(origins, sigma, sources).T
    typical = _SIZE_AT_3_SIGMA * float(source_size(energy_eev, null.n_events, null.exposure))
    sizes = torch.tensor([typical * relative_size(random) for _ in sources], dtype=torch.float64)
    sizes = sizes.clamp(1, MAX_SIGNAL_SHARE * null.n_events).round().long()
    picked = torch.multinomial(flux, int(sizes.max()), generator=generator)
    member = torch.arange(null.n_events) < sizes[:, None]
    rows = picked[member[:, : picked.shape[1]]]

    skies = null.draw(n_skies, generator)
    skies.directions[member], skies.energy_eev[member] = directions[rows], energy_eev[rows]
    if skies.charge is not None and null.charge_resolution is not None:
        skies.charge[member] = smeared(charge, null.charge_resolution, quantiles[1])[rows]
    return replace(skies, member=member, source=sources)
