"""The time of a dipole analysis, beside astropy's reader with a likelihood fit by SciPy.

Times in Python are CPU times, and that of the command is wall time, with start-up and the report.

Run: python benchmarks/sky_dipole_speed.py
"""

import logging
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from astropy.table import Table
from scipy.optimize import minimize

from rayknit import sky
from rayknit.sky.inference.large_scale.measurement import Events, fit_multipoles
from rayknit.sky.physics import multipoles
from rayknit.sky.skies import coordinates_deg

EXPOSURE = sky.get_exposure("auger")


def write_list(path, n_events):
    dipole, generator = sky.Dipole(0.07, 100, -35), torch.Generator().manual_seed(0)
    ra, dec = coordinates_deg(EXPOSURE.with_dipole(dipole).sample((n_events,), generator).numpy())[
        :2
    ]
    energy = (8 * np.random.default_rng(0).random(n_events) ** -0.5).clip(max=200)
    rows = zip(ra.tolist(), dec.tolist(), energy.tolist(), strict=True)
    path.write_text("ra,dec,energy\n" + "".join(map("%.2f,%.2f,%.2f\n".__mod__, rows)))


def by_likelihood(directions):
    """Fit the dipole and the quadrupole by maximum likelihood, with the gradient given."""
    values = multipoles.harmonics(directions)
    mean = multipoles.grid_shares(EXPOSURE) @ multipoles.harmonics(multipoles.grid())

    def cost(components):
        flux, norm = 1 + values @ components, 1 + mean @ components
        return np.log(norm) - np.log(flux).mean(), mean / norm - 1 / flux @ values / len(flux)

    return minimize(cost, np.zeros(len(mean)), jac=True, options={"gtol": 1e-6}).x


def seconds(work, *arguments, clock=time.process_time):
    start = clock()
    work(*arguments)
    return f"{clock() - start:.3g} s"


def main(sizes=(3000, 30_000, 1_000_000), command=True):
    logging.disable(logging.WARNING)
    print("Events | read | astropy | both fits | SciPy, one fit | sky.dipole | command")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "list.csv")
        write_list(path, 200)
        sky.dipole(path, "auger"), Table.read(path)
        for n_events in sizes:
            write_list(path, n_events)
            directions = sky.read_events(path).directions
            line = [Path(sys.executable).with_name("rayknit"), "sky", "dipole", path]
            line += ["--observatory", "auger", "--out", Path(scratch, str(n_events))]
            times = [
                seconds(sky.read_events, path),
                seconds(Table.read, path),
                seconds(fit_multipoles, [Events(directions, np.ones(n_events), EXPOSURE)]),
                seconds(by_likelihood, directions),
                seconds(sky.dipole, path, "auger"),
            ]
            if command:
                times.append(seconds(subprocess.check_output, line, clock=time.perf_counter))
            print(f"{n_events:,}", *times, sep=" | ", flush=True)
    logging.disable(logging.NOTSET)


if __name__ == "__main__":
    main()
