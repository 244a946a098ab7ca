"""How often the limits, the interval and the region of `sky limit` hold the true population.

Each list is drawn from its own universe, at a density between the scanned ones. All lists of a
case have the same energies, so that one set of simulated skies serves their limits.

Run: python benchmarks/sky_density_coverage.py [N_LISTS [GALAXY_CATALOGUE]]
"""

import sys
from dataclasses import replace

import numpy as np
import torch

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.density.region import DensityScan, SimulatedList, draw_lists
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.physics.exposure import JointExposure
from rayknit.sky.simulate import Isotropic

# The lists' sizes; the true smearing in degrees; whether sources follow the catalogue.
CASES = (
    ({"auger": 200}, 0.0, False),
    ({"auger": 200}, 15.0, False),
    ({"auger": 140, "ta": 60}, 0.0, False),
    ({"auger": 200}, 0.0, True),
)
DENSITIES = (2e-6, 5e-5, 2e-3)


def simulated_lists(sizes, settings, field, matter):
    lists = []
    for name, n_events in sizes.items():
        site = sky.get_observatory(name)
        own = {key: getattr(site, key) for key in ("angular_resolution_deg", "energy_resolution")}
        population = replace(settings, **own).population(field, 40.0, matter)
        energies = sky.Spectrum().energy_at((torch.arange(n_events) + 0.5) / n_events)
        lists.append(SimulatedList(population, energies, site.exposure))
    return lists


def null_of(lists):
    _, energies, exposures = zip(*lists, strict=True)
    if len(lists) == 1:
        return Isotropic(exposures[0], energies[0])
    sites = torch.cat([torch.full((len(one),), k) for k, one in enumerate(energies)])
    joint = JointExposure(exposures, [one.numpy() for one in energies])
    return Isotropic(joint, torch.cat(energies), recorded_by=sites)


def main(
    n_lists=1000, catalogue=None, cases=CASES, densities=DENSITIES, n_skies=1000, field="jf12"
):
    model = sky.load_model("population")
    print("Case | density | above lower | below upper | in the interval | has an upper limit")
    for number, (sizes, smearing_deg, follows) in enumerate(cases):
        if follows and catalogue is None:
            continue
        settings = sky.LimitSettings(universe=sky.Universe(smearing_deg=smearing_deg))
        lists = simulated_lists(sizes, settings, field, sky.Matter(catalogue) if follows else None)
        sampler = NullSampler(model, null_of(lists), seed=number)
        sampler.count(n_skies)
        scan = DensityScan(sampler, lists, settings, smearing_deg, n_skies)
        for index, truth in enumerate(densities):
            true = [
                one._replace(population=replace(one.population, density=truth)) for one in lists
            ]
            skies = draw_lists(true, True, int(n_lists), piece_generator(100 + number, index))
            found = [
                scan.limits(score, sampler.distribution.p_value(score).value, n_skies, n_skies)
                for score in model.evaluate(skies, sampler.null.exposure).tolist()
            ]
            holds = [
                (one.observed.rank <= truth, truth <= one.upper.rank, one.allows(truth))
                for one in found
            ]
            shares = *np.mean(holds, axis=0), np.mean([one.upper.rank < np.inf for one in found])
            case = f"{sizes}, smearing {smearing_deg:g}°{', matter' * follows}"
            print(case, truth, *(f"{share:.3f}" for share in shares), sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
