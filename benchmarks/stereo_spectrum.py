"""From runs to a spectrum: what gammapy measures of the simulator's sources.

    python benchmarks/stereo_spectrum.py SAMPLE WORK

SAMPLE holds the parts crab, nodes and steep of simulator/sample.sh. The runs and the gammas go
through `apply`, `irf` and `dl3`, with default settings but for the one that a row names. WORK keeps
the files. The spectrum is a fit to reflected regions, and the position a fit to a cube.
"""

import argparse
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import astropy.units as u
import numpy as np
from astropy.coordinates import SkyCoord
from astropy.utils import iers
from gammapy import makers
from gammapy.data import DataStore, Observations
from gammapy.datasets import Datasets, MapDataset, SpectrumDataset
from gammapy.estimators import FluxPointsEstimator
from gammapy.maps import MapAxis, RegionGeom, WcsGeom
from gammapy.modeling import Fit, models
from regions import CircleSkyRegion, PointSkyRegion

from rayknit import stereo

FLUX_UNIT = u.Unit("TeV-1 cm-2 s-1")
ENERGY = MapAxis.from_energy_bounds(10**-1.9, 10**2.1, 5, per_decade=True, unit="TeV")
TRUE_ENERGY = MapAxis.from_energy_bounds(0.005, 200, 15, "TeV", True, name="energy_true")
ON_RADIUS = 0.25 * u.deg


class Truth(NamedTuple):
    place: SkyCoord
    flux: float
    index: float
    gammas: str


SOURCES = {
    "crab": Truth(SkyCoord(83.633, 22.014, unit="deg"), 3.2e-11, 2.5, "nodes/*.h5"),
    "steep": Truth(SkyCoord(38.8, 77.5, unit="deg"), 5e-11, 2.2, "steep/gamma_*.h5"),
}
DEMO = Truth(SkyCoord(39.5, 48.7, unit="deg"), 3.2e-11, 2.5, "")
VARIANTS = {"default": {}, "types": {"n_types": 3}, "point-like": {"point_like": True}}


class Spectrum(NamedTuple):
    """A value and its error: the flux at 1 TeV over the truth's, and the index less the truth's.

    `pivot` is the energy in TeV at which the fit knows the flux best, and that ratio there with
    its error. `pulls` are the flux points' distances from the truth, in errors.
    """

    flux: tuple[float, float]
    index: tuple[float, float]
    pivot: tuple[float, float, float]
    pulls: np.ndarray
    points: np.ndarray


def power_law(flux: float = 1e-11, index: float = 2.0) -> models.PowerLawSpectralModel:
    return models.PowerLawSpectralModel(index=index, amplitude=flux * FLUX_UNIT)


def fit_spectrum(runs: Observations, truth: Truth, energy: MapAxis = ENERGY) -> Spectrum:
    """Fit a power law and flux points to all observations jointly.

    A stack would weight the energy dispersions without each event type's containment.
    """
    if point_like := runs[0].rad_max is not None:
        region, finder = PointSkyRegion(truth.place), makers.WobbleRegionsFinder(n_off_regions=3)
    else:
        region, finder = CircleSkyRegion(truth.place, ON_RADIUS), makers.ReflectedRegionsFinder()
    empty = SpectrumDataset.create(RegionGeom.create(region, axes=[energy]), TRUE_ENERGY)
    steps = (
        makers.SpectrumDatasetMaker(["counts", "exposure", "edisp"], not point_like),
        makers.ReflectedRegionsBackgroundMaker(finder),
        makers.SafeMaskMaker(["aeff-default"]),
    )
    datasets = Datasets()
    for run in runs:
        dataset = empty.copy(name=str(run.obs_id))
        for step in steps:
            dataset = step.run(dataset, run)
        datasets.append(dataset)
    datasets.models = models.SkyModel(fitted := power_law(), name="source")
    assert Fit().run(datasets).success
    pivot = fitted.pivot_energy
    there = (fitted(pivot) / power_law(truth.flux, truth.index)(pivot)).to_value("")
    covariance = fitted.covariance.data[:2, :2]
    relative = fitted.amplitude.error / fitted.amplitude.value
    relative *= np.sqrt(1 - covariance[0, 1] ** 2 / covariance.diagonal().prod())
    safe = np.flatnonzero(np.any([dataset.mask_safe.data for dataset in datasets], axis=0))
    datasets.models = models.SkyModel(power_law(truth.flux, truth.index), name="source")
    estimator = FluxPointsEstimator(energy.edges[safe[0] : safe[-1] + 2], selection_optional=[])
    points = estimator.run(datasets)
    norm, error = points.norm.data.ravel(), points.norm_err.data.ravel()
    return Spectrum(
        (fitted.amplitude.value / truth.flux, fitted.amplitude.error / truth.flux),
        (fitted.index.value - truth.index, fitted.index.error),
        (pivot.to_value("TeV"), there, there * relative),
        (norm - 1) / error,
        np.c_[points.energy_ref.value, norm, error],
    )


def fit_position(runs: Observations, truth: Truth) -> float:
    """Return the fitted position's distance from the truth in degrees, or NaN if the fit fails.

    The fit starts 0.03° off. The background is flat, with a free norm and index. A sharp source
    is drawn to the middle of a pixel, so the pixels are small and the fit's error is no guide.
    """
    centre = truth.place.directional_offset_by(50 * u.deg, 0.03 * u.deg)
    energy, true_energy = ENERGY.downsample(2), TRUE_ENERGY.downsample(7)
    geom = WcsGeom.create(skydir=centre, width=0.5, binsz=0.005, proj="TAN", axes=[energy])
    radii = MapAxis.from_bounds(0, 0.4, 80, unit="deg", name="rad")
    stacked = MapDataset.create(geom, true_energy, rad_axis=radii, binsz_irf=0.5, name="cube")
    maker = makers.MapDatasetMaker(["counts", "exposure", "psf", "edisp"])
    for run in runs:
        stacked.stack(makers.SafeMaskMaker(["aeff-default"]).run(maker.run(stacked, run), run))
    stacked.background.data[:] = 1e-3 / energy.center.value[:, None, None]
    background = models.FoVBackgroundModel(dataset_name="cube")
    background.parameters["tilt"].frozen, background.parameters["norm"].min = False, 0
    point = models.PointSpatialModel.from_position(centre)
    stacked.models = [models.SkyModel(power_law(3e-11, 2.3), point, name="source"), background]
    converged = Fit().run([stacked]).success
    return point.position.separation(truth.place).deg if converged else np.nan


def observations(store: "stereo.Dl3") -> Observations:
    return DataStore.from_dir(store.directory).get_observations(required_irf=store.required_irf)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--model", default="geant4-north")
    parser.add_argument("--allow-mismatch", action="store_true")
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--points", action="store_true", help="also print the flux points")
    given = parser.parse_args(arguments)
    iers.conf.auto_download = False
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")

    def applied(pattern: str, out: Path) -> list[Path]:
        files, allow = sorted(given.sample.glob(pattern)), given.allow_mismatch
        return [r.out for r in stereo.apply_many(files, given.model, out, allow_mismatch=allow)]

    print("| Source | Responses | Flux at 1 TeV | At the pivot | Index | Worst point | Position |")
    for name in given.sources:
        truth, work = SOURCES[name], given.work / name
        runs, gammas = (
            applied(f"{name}/run_*.h5", work / "dl2"),
            applied(truth.gammas, work / "dl2"),
        )
        for variant in given.variants:
            irfs = stereo.compute_irfs(gammas, settings=stereo.IrfSettings(**VARIANTS[variant]))
            found = observations(stereo.write_dl3(runs, irfs.grid, work / variant, overwrite=True))
            flux, index, pivot, pulls, points = fit_spectrum(found, truth)
            position = "no PSF"
            if found[0].rad_max is None:
                position = f"{fit_position(found, truth):.4f}°"
            best = "{1:.3f} ± {2:.3f} at {0:.2g} TeV".format(*pivot)
            cells = "{:.3f} ± {:.3f}".format(*flux), best, "{:+.3f} ± {:.3f}".format(*index)
            worst = f"{np.abs(pulls).max():.2f} errors, of {len(pulls)}"
            print("", name, variant, *cells, worst, position, "", sep=" | ", flush=True)
            for energy, norm, error in points if given.points else ():
                print(f"    {energy:.3g} TeV: {norm:.2f} ± {error:.2f} of the truth")


if __name__ == "__main__":
    main()
