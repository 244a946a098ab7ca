"""How often the regions of `sky.origin` hold the true source, with its field left out.

The truth comes from the tracker, and the regions from the table of paths.
"""

import numpy as np
import torch

from rayknit import sky
from rayknit.core import sphere
from rayknit.core.parallel import piece_generator
from rayknit.sky.physics.galaxy.fields import FIELDS
from rayknit.sky.physics.galaxy.tracker import track
from rayknit.sky.skies import coordinates_deg

ENERGY_WIDTH, ANGLE_DEG = 0.16, 1.0


def levels(field, used, energy_eev, charge, n_events, generator):
    """Return the credible level of the true source, for events that arrive through `field`."""
    measured = sphere.random_directions((n_events,), generator).double()
    arrivals = sphere.icrs_to_galactic(sphere.fisher(measured, np.radians(ANGLE_DEG), generator))
    pulls = torch.randn(n_events, generator=generator).numpy()
    rigidity = energy_eev / charge * np.exp(ENERGY_WIDTH * pulls)
    sources, turbulent = track(arrivals.numpy(), rigidity, FIELDS[field], 1e-5)
    sources = sphere.fisher(torch.tensor(sources), torch.tensor(turbulent / rigidity), generator)
    ra, dec = coordinates_deg(measured.numpy())[:2]
    found = sky.origin(
        {"ra": ra, "dec": dec, "energy": np.full(n_events, energy_eev)},
        field=used,
        charge=charge,
        energy_resolution=ENERGY_WIDTH,
        scale_error=0,
        angular_error=ANGLE_DEG,
    )
    truths = sphere.galactic_to_icrs(sources).numpy()
    return [one.region.credible_level(true) for one, true in zip(found, truths, strict=True)]


def main(n_events=60, cases=((100, 1), (60, 2), (70, 7), (100, 26))):
    generator = piece_generator(1)
    for energy_eev, charge in cases:
        for left_out in True, False:
            found = np.concatenate(
                [
                    levels(
                        field,
                        [other for other in FIELDS if (other != field) == left_out],
                        energy_eev,
                        charge,
                        n_events,
                        generator,
                    )
                    for field in FIELDS
                ]
            )
            held = {level: np.mean(found <= level) for level in (0.68, 0.95)}
            words = (f"{p:.1%} ± {np.sqrt(p * (1 - p) / len(found)):.1%}" for p in held.values())
            used = "the other eight fields" if left_out else "the true field"
            print(f"{energy_eev} EeV, Z = {charge}, {used}: 68% and 95% hold", *words, flush=True)


if __name__ == "__main__":
    main()
