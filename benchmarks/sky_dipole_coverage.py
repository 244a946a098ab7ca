"""How often the errors of `sky dipole` hold the truth, and whether its p-values are uniform.

Run: python benchmarks/sky_dipole_coverage.py [N_SKIES]
"""

import sys

import numpy as np
import torch
from scipy.stats import kstest

from rayknit import sky
from rayknit.sky.inference.large_scale.measurement import Events, first_harmonic, fit_multipoles

TOWARDS = np.array([-0.14, 0.78, -0.61]) / np.linalg.norm([-0.14, 0.78, -0.61])
CASES = (
    ({"agasa": 57}, 0.0),
    ({"uniform": 100}, 0.0),
    ({"auger": 300}, 0.0),
    ({"auger": 1400}, 0.15),
    ({"auger": 1400, "ta": 300}, 0.3),
    ({"auger": 30_000}, 0.07),
)


def draw(observatory, n_events, dipole, generator):
    """Draw a dipole's events by rejection, which shares nothing with the fit."""
    exposure = sky.get_exposure(observatory)
    proposed = exposure.sample((2 * n_events + 100,), generator).double().numpy()
    chance = (1 + proposed @ dipole) / (1 + np.linalg.norm(dipole))
    kept = proposed[torch.rand(len(proposed), generator=generator).numpy() < chance]
    return Events(kept[:n_events], np.ones(n_events), exposure)


def check(lists, amplitude):
    """Return the p-values whose null is true, and which of the errors hold the truth."""
    truth = np.append(amplitude * TOWARDS, np.zeros(5))
    alone, both = fit_multipoles(lists)
    p_values, holds = {}, {}
    if not amplitude:
        p_values["first harmonic"] = first_harmonic(lists).test.p_value
    if alone:
        pulls = np.abs(alone.vector - truth[:3]) / alone.fit.errors
        holds |= {"d, one error": pulls < 1, "d, two errors": pulls < 2}
        if amplitude:
            holds["amplitude"] = alone.amplitude.low <= amplitude <= alone.amplitude.high
            holds["95% limit"] = amplitude <= alone.amplitude.upper_limit
            holds["direction"] = alone.confidence_level(TOWARDS[None])[0] < 0.6827
        else:
            p_values["dipole"] = alone.test.p_value
    if both:
        pulls = (np.abs(both.fit.values - truth) / both.fit.errors)[3:]
        holds |= {"Q, one error": pulls < 1, "Q, two errors": pulls < 2}
        p_values["quadrupole"] = both.test.p_value
    return p_values, holds


def main(n_skies=500, cases=CASES):
    generator = torch.Generator().manual_seed(1)
    for sizes, amplitude in cases:
        found = [
            check([draw(*one, amplitude * TOWARDS, generator) for one in sizes.items()], amplitude)
            for _ in range(int(n_skies))
        ]
        print(f"{sizes}, dipole {amplitude}, {n_skies} skies")
        p_values, holds = zip(*found, strict=True)
        for name in p_values[0]:
            p = np.array([one[name] for one in p_values if name in one])
            shares = ", ".join(f"{np.mean(p < level):.3f} below {level}" for level in (0.05, 0.01))
            print(f"  p of the {name}: {shares}; uniform with p = {kstest(p, 'uniform')[1]:.2f}")
        for name in holds[0]:
            shares = np.mean([one[name] for one in holds if name in one], axis=0)
            print(f"  coverage of {name}: {np.round(shares, 3)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
