"""A first look at a data store: sky maps, and the excess at one place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS
from scipy.spatial.transform import Rotation

from rayknit.core.counting import li_ma
from rayknit.core.summary import Summarised
from rayknit.stereo.dl3.celestial import lon_lat, separation_deg, unit_vectors
from rayknit.stereo.dl3.conversion import RunRecord
from rayknit.stereo.dl3.dl3_settings import Source
from rayknit.stereo.dl3.store import Dl3

PIXEL_DEG = 0.02
# A run belongs to a field if it points within this of the field's first run.
_FIELD_DEG = 3.0
# A map shows this much around each pointing, and the responses' offsets if they reach further.
_VIEW_DEG = 2.0
# Regions do not overlap out to this many radii, where the histogram of theta squared ends.
_REACH = 1.5
_BINS_IN_REGION = 8
_MOST_OFF_REGIONS = 5


@dataclass(frozen=True)
class SkyMap:
    """The `counts`, (n_pixels, n_pixels), of the runs on one field, in a tangent plane."""

    runs: list[RunRecord]
    wcs: WCS
    counts: np.ndarray


@dataclass(frozen=True, repr=False)
class Excess(Summarised):
    """The events around a source, and in the regions that mirror it about each run's pointing.

    Attributes
    ----------
    edges_deg2, on, off
        Histograms of theta squared. `off` is the sum over all off regions.
    alpha
        The on region's share of the off counts; the runs' mean, weighted by their off counts.
    regions_deg
        By run, the right ascension and declination of each off region, (2, n_regions).
    """

    source: Source
    edges_deg2: np.ndarray
    on: np.ndarray
    off: np.ndarray
    alpha: float
    live_time_s: float
    regions_deg: dict[int, np.ndarray]

    @property
    def n_on(self) -> int:
        return int(self.on[:_BINS_IN_REGION].sum())

    @property
    def n_off(self) -> int:
        return int(self.off[:_BINS_IN_REGION].sum())

    @property
    def excess(self) -> float:
        return self.n_on - self.alpha * self.n_off

    @property
    def significance(self) -> float:
        """By formula 17 of Li and Ma (1983), with the sign of the excess."""
        return float(li_ma(self.n_on, self.n_off, self.alpha))

    def summary(self) -> tuple[str, dict[str, str]]:
        place, n_runs = self.source, len(self.regions_deg)
        return f"Within {place.radius_deg:g}° of RA {place.ra_deg:g}°, Dec {place.dec_deg:g}°", {
            "runs": f"{n_runs:,}, with {self.live_time_s:,.1f} s of live time",
            "counts": f"{self.n_on:,} on and {self.n_off:,} off, with alpha = {self.alpha:.3g}",
            "excess": f"{self.excess:,.1f}",
            "significance": f"{self.significance:.1f} sigma (Li and Ma)",
        }


@dataclass(frozen=True)
class QuickLook:
    """The `maps`, the longest observed first, and the `excess`, if any run can measure it.

    `left_out` says why runs that see the source, or all runs, do not count for it.
    """

    maps: list[SkyMap]
    excess: Excess | None
    left_out: list[str]


def quick_look(store: Dl3, source: Source | None = None) -> QuickLook:
    """Map each field of a store, and count the events at a source. All event types are added."""
    maps = [_empty_map(runs, max(store.offsets_deg[1], _VIEW_DEG)) for runs in _fields(store.runs)]
    regions, left_out = _off_regions(store, source) if source else ({}, [])
    step = source.radius_deg**2 / _BINS_IN_REGION if source else 1
    edges = step * np.arange(_REACH**2 * _BINS_IN_REGION + 1)
    counts = {}
    for sky in maps:
        for run in sky.runs:
            events = _directions(store, run)
            sky.counts[:] += _binned(events, sky)
            if source and run.run in regions:
                centres = [unit_vectors(source.ra_deg, source.dec_deg), *regions[run.run]]
                counts[run.run] = np.array([_theta2(events, centre, edges) for centre in centres])
    if not (source and counts):
        return QuickLook(maps, None, left_out)
    on, off = np.array([(own[0], own[1:].sum(axis=0)) for own in counts.values()]).swapaxes(0, 1)
    live = {run.run: run.live_time_s for run in store.runs if run.run in counts}
    weights = off[:, :_BINS_IN_REGION].sum(axis=1)
    weights = weights if weights.any() else [live[run] * len(regions[run]) for run in counts]
    alpha = float(np.average([1 / len(regions[run]) for run in counts], weights=weights))
    places = {run: np.array(lon_lat(vectors.T)) for run, vectors in regions.items()}
    excess = Excess(source, edges, on.sum(0), off.sum(0), alpha, sum(live.values()), places)
    return QuickLook(maps, excess, left_out)


def _fields(runs: Sequence[RunRecord]) -> list[list[RunRecord]]:
    fields, left = [], list(runs)
    while left:
        vectors = _targets(left)
        near = separation_deg(vectors, vectors[:, 0]) <= _FIELD_DEG
        fields.append([run for run, own in zip(left, near, strict=True) if own])
        left = [run for run, own in zip(left, near, strict=True) if not own]
    return sorted(fields, key=lambda field: -sum(run.live_time_s for run in field))


def _targets(runs: Sequence[RunRecord]) -> np.ndarray:
    return unit_vectors(*np.transpose([run.target_deg for run in runs]))


def _empty_map(runs: list[RunRecord], view_deg: float) -> SkyMap:
    vectors = _targets(runs)
    centre = lon_lat(vectors.mean(axis=1))
    radius = separation_deg(vectors, unit_vectors(*centre)).max() + view_deg
    size, wcs = 2 * int(radius / PIXEL_DEG) + 1, WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval, wcs.wcs.radesys = ["RA---TAN", "DEC--TAN"], centre, "ICRS"
    wcs.wcs.cdelt, wcs.wcs.crpix = [-PIXEL_DEG, PIXEL_DEG], [(size + 1) / 2] * 2
    return SkyMap(runs, wcs, np.zeros((size, size), int))


def _directions(store: Dl3, run: RunRecord) -> np.ndarray:
    tables = [fits.getdata(store.directory / own.file_name, "EVENTS") for own in run.observations]
    return np.hstack([unit_vectors(table["RA"], table["DEC"]) for table in tables])


def _binned(events: np.ndarray, sky: SkyMap) -> np.ndarray:
    """Project as the map's WCS does, which would take five times as long."""
    (ra, dec), size = sky.wcs.wcs.crval, len(sky.counts)
    west, north, ahead = unit_vectors([ra - 90, ra, ra], [0, dec + 90, dec]).T @ events
    pixels = np.floor(np.degrees(np.array([north, west]) / ahead) / PIXEL_DEG + size / 2)
    row, column = pixels[:, (ahead > 0) & ((pixels >= 0) & (pixels < size)).all(axis=0)].astype(int)
    return np.bincount(row * size + column, minlength=size**2).reshape(size, size)


def _theta2(events: np.ndarray, centre: np.ndarray, edges_deg2: np.ndarray) -> np.ndarray:
    near = events[:, centre @ events > np.cos(np.radians(np.sqrt(edges_deg2[-1])))]
    return np.histogram(separation_deg(near, centre) ** 2, edges_deg2)[0]


def _off_regions(store: Dl3, source: Source) -> tuple[dict[int, np.ndarray], list[str]]:
    """Return the centres, (n_regions, 3), of the runs that can have any, and why others cannot."""
    place, reach = unit_vectors(source.ra_deg, source.dec_deg), _REACH * source.radius_deg
    targets, view = _targets(store.runs), max(store.offsets_deg[1], _VIEW_DEG)
    offsets, regions, left_out = separation_deg(targets, place), {}, []
    for run, target, offset in zip(store.runs, targets.T, offsets, strict=True):
        if offset <= reach:
            left_out.append(
                f"Run {run.run} does not count for the source: it points {offset:.2f}° from it, "
                f"and reflected regions of this size need more than {reach:g}°."
            )
        elif offset <= view:
            n_regions = min(int(np.pi / np.arcsin(reach / offset)), _MOST_OFF_REGIONS + 1)
            angles = 2 * np.pi * np.arange(1, n_regions) / n_regions
            regions[run.run] = Rotation.from_rotvec(np.outer(angles, target)).apply(place)
    if not (regions or left_out):
        left_out.append(
            f"No run points within {view:g}° of the source, so nothing is counted there. The "
            f"nearest is {offsets.min():.1f}° away."
        )
    return regions, left_out
