"""Section 5 of Bister et al. 2021: AGASA's p-value and density limit, by the paper's method.

The paper finds p = 0.65 and a density above 3e-4 per cubic Mpc. Its network is trained here on
57-event skies at 1e-4, with energies from E^-3.4; the model is kept in DIRECTORY. Each line of
the output with a + changes one more thing. The last but one is the default `sky limit`.

Run: python reproduce/sky_section_5.py DIRECTORY AGASA_LIST [STEPS]
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch
from sky_forward_map import UNIVERSE, Forward

from rayknit import sky
from rayknit.report.sky_limit import write_limit
from rayknit.sky.inference.density.assumptions import LimitSettings
from rayknit.sky.inference.density.construction import Test

CASE = {"observatory": "agasa", "n_events": 57, "density": 1e-4, "spectral_index": 3.4}


def with_forward_map(network, score):
    """Return the paper's plain limit, had the sources been moved forward through the map."""
    model, generator = sky.load_model(network), torch.Generator().manual_seed(1)
    densities = LimitSettings(lowest_density=1e-5, highest_density=1e-2).densities()
    spectrum = sky.Spectrum("power-law", index=CASE["spectral_index"])
    cases = (Forward(rho, 57, "agasa", universe=UNIVERSE, spectrum=spectrum) for rho in densities)
    scores = [model.evaluate(case.draw(1000, generator), case.exposure).numpy() for case in cases]
    return Test(score, cl_b=1.0, n_null=1).bound(densities, scores)


def main(directory, events, steps=400):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    network = directory / "agasa-dgcnn.safetensors"
    if not network.exists():
        changes = CASE | {"optimisation": {"steps": int(steps), "validate_every": 0}}
        sky.train("paper-dgcnn", changes, seed=1).save(network)

    default = LimitSettings(smearing_scan_deg=())
    detector = {"angular_resolution_deg": 1, "energy_resolution": 0}
    paper = replace(default, construction="plain", n_skies=2000, **detector)
    result = sky.limit(events, "agasa", field="paper", seed=1, model=network, settings=paper)
    write_limit(result, directory)
    print(result)
    print("With the sources moved forward:", with_forward_map(network, result.statistic))

    plain = replace(paper, n_skies=None)
    for change, field, settings in (
        ("the population network", "paper", plain),
        ("CLs", "paper", replace(plain, construction="cls")),
        ("tracked through JF12, AGASA's resolutions", "jf12", default),
        ("sources drawn given the energies", "jf12", replace(default, energies="conditional")),
    ):
        result = sky.limit(events, "agasa", field=field, seed=1, settings=settings)
        scan = result.weakest
        found = f"{scan.in_words(scan.observed)}, expected {scan.band_in_words()}"
        print(f"+ {change}: p = {result.p}, limit {found}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
