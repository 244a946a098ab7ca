"""The test statistic of skies, at each threshold."""

import torch
from torch import Tensor

from rayknit.sky.correlation import grid
from rayknit.sky.correlation.profile import profile
from rayknit.sky.correlation.signal import Signal
from rayknit.sky.physics.exposure import Exposure
from rayknit.sky.skies import Skies


def sites_of(skies: Skies, exposure: Exposure) -> tuple[tuple[Exposure, ...], Tensor]:
    """Return the observatories' exposures, and each event's index into them."""
    if skies.recorded_by is None:
        return (exposure,), torch.zeros(1, 1, dtype=torch.int64).expand_as(skies.energy_eev)
    return exposure.parts, skies.recorded_by.long()


def log_ratios(
    signal: Signal, skies: Skies, exposure: Exposure, thresholds_eev: tuple[float, ...]
) -> Tensor:
    """Return the highest log-likelihood ratio of each way, ``(n_skies, n_thresholds, n_ways)``.

    Without `thresholds_eev` there is one: the lowest energy of each sky.
    """
    (sites, site), energy = sites_of(skies, exposure), skies.energy_eev
    # Null skies all have the same energies, which are then sorted only once.
    if (energy.numpy() == energy.numpy()[0]).all() and (site.numpy() == site.numpy()[0]).all():
        energy, site = energy[:1], site[:1]
    order = torch.from_numpy((-energy.numpy()).argsort(axis=1))
    energy, site = energy.gather(1, order), site.gather(1, order)
    cuts = torch.tensor([thresholds_eev], dtype=energy.dtype).expand(len(energy), -1)
    cuts = cuts if thresholds_eev else energy[:, -1:]
    counts = torch.searchsorted(-energy, -cuts, right=True)

    # Thresholds that put the events into the same layers are served by one pass.
    first_layers = signal.layers(energy[0, :1].expand_as(cuts[0]), cuts[0])
    sizes = first_layers.unique(return_counts=True)[1].tolist()
    cells, passes = grid.locate(skies.directions), []
    for cut, count in zip(cuts.split(sizes, dim=1), counts.split(sizes, dim=1), strict=True):
        kept = slice(max(int(count.max()), 1))
        layers = signal.layers(energy[:, kept], cut[:, :1])
        events = torch.stack([order[:, kept], layers, site[:, kept]], dim=-1)
        sets = zip(*signal.tables(sites, int(layers.max())), strict=True)
        passes.append(torch.cat([profile(cells, events, count, *one) for one in sets], dim=2))
    return torch.cat(passes, dim=1)[..., : len(signal.priors)]


def statistic_of(signal: Signal, ratios: Tensor) -> Tensor:
    """Return the TS ``(...)`` from the ways' `log_ratios` ``(..., n_ways)``.

    Auger's is that of the best angle, found on a parabola through three. With fields it is twice
    the logarithm of the mean likelihood ratio.
    """
    if not signal.assumed.is_augers:
        priors = torch.tensor([*signal.priors.values()])
        return 2 * (ratios + priors.log()).logsumexp(dim=-1).clamp(min=0)
    top, best = ratios.max(dim=-1, keepdim=True)
    inner = best.clamp(1, ratios.shape[-1] - 2)
    below, above = (top - ratios.gather(-1, inner + step) for step in (-1, 1))
    gain = (below - above) ** 2 / (8 * (below + above)).clamp(min=1e-12)
    return 2 * (top + gain * (best == inner))[..., 0]
