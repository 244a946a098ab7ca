"""Flux and index that responses give for a source made of simulated gammas at some pointing.

The gammas of each `--sky` file within a ring of offsets are weighted to a power law, pass the
interpolated cuts, and are fitted through gammapy's reading of the interpolated responses.
"""

import argparse
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import astropy.units as u
import numpy as np
from astropy.io import fits
from gammapy.irf import EffectiveAreaTable2D, EnergyDispersion2D
from gammapy.maps import MapAxis
from pyirf.spectral import PowerLaw
from pyirf.utils import cone_solid_angle
from scipy.optimize import minimize

from rayknit import stereo
from rayknit.stereo.evaluation.samples.simulated import SimulatedFile
from rayknit.stereo.irf.cuts import passing
from rayknit.stereo.irf.weighting import Simulated, read_pointings

INDEX = 2.5
TRUE = MapAxis.from_energy_bounds(0.01, 100, 20, "TeV", True, name="energy_true")


def folding(node: stereo.Node, number: int, bins: u.Quantity, ring: u.Quantity) -> np.ndarray:
    """Return the area in m² from each true into each reconstructed bin, averaged over a ring."""
    hdus = fits.HDUList([fits.PrimaryHDU(), *node.hdus(number).values()])
    area = EffectiveAreaTable2D.from_hdulist(hdus, "EFFECTIVE AREA")
    dispersion = EnergyDispersion2D.from_hdulist(hdus, "ENERGY DISPERSION")
    reco, total = MapAxis.from_energy_edges(bins), 0
    for inner, outer in pairwise(np.linspace(*ring**2, 5) ** 0.5):
        offset = np.sqrt((inner**2 + outer**2) / 2)
        kernel = dispersion.to_edisp_kernel(offset, TRUE, reco).pdf_matrix
        total += area.evaluate(energy_true=TRUE.center, offset=offset).value[:, None] * kernel / 4
    return total


def fit(counts: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the flux at 1 TeV and the index with the best Poisson likelihood."""
    scale, edges = counts.sum(), TRUE.edges.value

    def shape(index: float) -> np.ndarray:
        return -np.diff(edges ** (1 - index)) / (index - 1) @ matrix

    def cost(index: np.ndarray) -> float:
        expected = shape(index[0])
        return -counts @ np.log(expected / expected.sum()) / scale

    index = minimize(cost, [INDEX], tol=1e-8).x[0]
    return np.array([scale / shape(index).sum(), index])


def measure(
    node: stereo.Node, sky: Simulated, ring: u.Quantity, n_resamples: int = 100
) -> tuple[np.ndarray, np.ndarray]:
    """Fit all event types together. Return flux and index, and their errors from the sky alone."""
    offset = sky.events["true_source_fov_offset"]
    events = sky.events[(offset >= ring[0]) & (offset < ring[1])]
    thrown = PowerLaw.from_simulation(sky.thrown, 1 * u.s)(events["true_energy"])
    thrown = (thrown * np.diff(cone_solid_angle(ring))).to_value("1 / (TeV m2 s)")
    weight = events["true_energy"].value ** -INDEX / thrown
    shower = np.unique(events["shower"], return_inverse=True)[1]
    counts, matrices = [], []
    for number, response in enumerate(node.responses, 1):
        bins, (low, high) = node.binning.reco_energy, response.safe_energy
        bins = bins[(bins >= low) & (bins <= high)]
        kept = weight * passing(events, response.cuts, node.point_like)
        edges = bins.value, np.arange(shower.max() + 2)
        counts.append(np.histogram2d(events["reco_energy"].value, shower, edges, weights=kept)[0])
        matrices.append(folding(node, number, bins, ring))
    counts, matrix = np.vstack(counts), np.hstack(matrices)
    draws = np.random.default_rng(0).poisson(1, (n_resamples, counts.shape[1]))
    errors = np.std([fit(counts @ draw, matrix) for draw in draws], axis=0)
    return fit(counts.sum(axis=1), matrix), errors


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irfs", nargs="+", type=Path, help="folders of `rayknit stereo irf`")
    parser.add_argument("--sky", nargs="+", type=Path, required=True, help="diffuse gammas, DL2")
    parser.add_argument("--ring", nargs=2, type=float, action="append", help="offsets in degrees")
    given = parser.parse_args(argv)
    print("| Responses | Zenith, azimuth | Offsets | Flux at 1 TeV over truth | Index error |")
    print("|---|---|---|---|---|")
    for path in given.sky:
        for folder in given.irfs:
            grid = stereo.open_irfs(folder)
            with SimulatedFile(path, "gamma") as file:
                grid.check(file)
                skies = read_pointings([file], grid.prefixes, 1)
            for (alt, az), sky in skies.items():
                for low, high in given.ring or [grid.binning.gamma_offset[[0, -1]].value]:
                    ring = [low, high] * u.deg
                    (flux, index), errors = measure(grid.at(alt, az), sky["gamma"], ring)
                    found = f"{flux:.3f} ± {errors[0]:.3f} | {index - INDEX:+.3f} ± {errors[1]:.3f}"
                    where = f"{90 - alt:g}°, {az:g}° | {low:g}° to {high:g}°"
                    print(f"| {folder.name} | {where} | {found} |")


if __name__ == "__main__":
    main()
