"""A simulated file on other nights: its images under a brighter sky, wider blur or dimmer optics.

The pixels are changed as camera.hh would have changed them, cleaned again, and reduced to
ctapipe's image parameters. That is a hundred times as fast as new showers. Noise and blur can
only be added, and light only taken away. The trigger stays as it was. The output has no pixels, no
uncertainty columns and no HillasReconstructor result.
"""

import argparse
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import numba
import numpy as np
import tables
from ctapipe.coordinates import TelescopeFrame
from ctapipe.instrument import SubarrayDescription

from rayknit.stereo.events.subarray import Subarray

IMAGES, PARAMETERS = "/dl1/event/telescope/images", "/dl1/event/telescope/parameters"
LEFT_OUT = IMAGES, "/dl2", "/simulation/event/telescope"
STATISTICS = "max", "min", "mean", "std", "skewness", "kurtosis"
GROUPS = {
    "hillas": "intensity fov_lon fov_lat r phi length width psi skewness kurtosis",
    "timing": "slope intercept deviation",
    "leakage": "pixels_width_1 pixels_width_2 intensity_width_1 intensity_width_2",
    "concentration": "cog core pixel",
    "morphology": "n_pixels n_islands n_small_islands n_medium_islands n_large_islands",
    "intensity": " ".join(STATISTICS),
    "peak_time": " ".join(STATISTICS),
}
COLUMNS = [f"{group}_{name}" for group, names in GROUPS.items() for name in names.split()]
N_COLUMNS = len(COLUMNS)

# The camera of camera.hh and showers.cc, and the cleaning of write.py.
NOISE_PE, TIME_NOISE, AFTERPULSE_SHARE, AFTERPULSE_PE = 1.2, 1.5, 0.006, (3, 1.7)
BLUR_DEG, BLUR_PER_DEG, DIAMETER_IN_SIGMAS = 0.069, {"LST": 0.09, "MST": 0.066}, 3.59
# A photoelectron's mean square charge over its mean charge.
CHARGE_PER_PE = 0.94 * (1 + 0.48**2)
PICTURE_PE, BOUNDARY_PE, LEAST_PE = 10, 5, 50

compiled = numba.njit(cache=True, error_model="numpy")


@compiled
def degrade(charge, time, neighbours, spill, night_sky, efficiency, rng):
    """Change one image in place. A pixel loses the share `spill` of its light to the six around."""
    before, noise = charge.copy(), np.sqrt(night_sky)
    for pixel in np.flatnonzero(before):
        light = max(before[pixel], 0)
        for other in neighbours[pixel]:
            moved = CHARGE_PER_PE * rng.poisson(light * spill[pixel] / 6 / CHARGE_PER_PE)
            charge[pixel] -= moved
            if other >= 0 and before[other]:
                charge[other] += moved
    for pixel in np.flatnonzero(before):
        light = max(charge[pixel], 0)
        variance = efficiency * (1 - efficiency) * CHARGE_PER_PE * light
        variance += NOISE_PE**2 * (night_sky - efficiency**2)
        charge[pixel] = efficiency * charge[pixel] + np.sqrt(variance) * rng.normal()
        if rng.random() < AFTERPULSE_SHARE * (night_sky - 1):
            charge[pixel] += AFTERPULSE_PE[0] + rng.exponential(AFTERPULSE_PE[1])
        jitter = (noise / (efficiency * light + noise)) ** 2 - (1 / (light + 1)) ** 2
        time[pixel] += TIME_NOISE * np.sqrt(max(jitter, 0)) * rng.normal()


@compiled
def beside(pixel, neighbours, values, least):
    count = 0
    for other in neighbours[pixel]:
        count += other >= 0 and values[other] >= least
    return count


@compiled
def cleaned(charge, neighbours):
    """Return the pixels that pass the tail cuts, with two picture neighbours."""
    bright, picture = np.flatnonzero(charge >= BOUNDARY_PE), np.zeros_like(charge)
    for pixel in bright:
        if charge[pixel] >= PICTURE_PE:
            picture[pixel] = beside(pixel, neighbours, charge, PICTURE_PE) >= 2
    kept = [picture[pixel] > 0 or beside(pixel, neighbours, picture, 1) > 0 for pixel in bright]
    return bright[np.array(kept)]


@compiled
def islands(pixels, neighbours):
    """Return the sizes of the connected groups of some pixels."""
    waiting = np.zeros(len(neighbours), np.bool_)
    waiting[pixels] = True
    sizes = np.zeros(len(pixels), np.int64)
    for island, seed in enumerate(pixels):
        stack = [seed]
        while len(stack):
            pixel = stack.pop()
            if pixel >= 0 and waiting[pixel]:
                waiting[pixel] = False
                sizes[island] += 1
                stack.extend(neighbours[pixel])
    return sizes[sizes > 0]


@compiled
def line(x, y):
    dx = x - x.mean()
    slope = (dx * y).sum() / (dx * dx).sum()
    return slope, y.mean() - slope * x.mean()


@compiled
def trimmed_line(x, y, rng):
    """Fit a line to the 85% of the points that suit it best, from five starts, as ctapipe does."""
    best = np.inf, np.nan, np.nan
    for _ in range(5):
        first = int(rng.random() * len(x))
        chosen, error = (
            np.array([first, (first + 1 + int(rng.random() * (len(x) - 1))) % len(x)]),
            0,
        )
        slope, offset = line(x[chosen], y[chosen])
        for _ in range(20):
            chosen = np.argsort((y - slope * x - offset) ** 2)[: int(0.85 * len(x))]
            slope, offset = line(x[chosen], y[chosen])
            last, error = error, ((y[chosen] - slope * x[chosen] - offset) ** 2).sum()
            if not abs(last - error) > 1e-12:
                break
        if error < best[0]:
            best = error, slope, offset
    return best[1:]


@compiled
def statistics(values):
    mean, std = values.mean(), values.std()
    z = (values - mean) / std
    return values.max(), values.min(), mean, std, (z**3).mean(), (z**4).mean() - 3


@compiled
def parameters(charge, time, pixels, camera, rng):
    """Return the `COLUMNS` of one cleaned image."""
    lon, lat, pitch, rings, neighbours = camera
    light, times = charge[pixels], time[pixels]
    total, n = light.sum(), len(pixels)
    share = light / total
    x0, y0 = (share * lon[pixels]).sum(), (share * lat[pixels]).sum()
    x, y = lon[pixels] - x0, lat[pixels] - y0
    psi = np.arctan2(2 * (share * x * y).sum(), (share * (x * x - y * y)).sum()) / 2
    along, across = x * np.cos(psi) + y * np.sin(psi), y * np.cos(psi) - x * np.sin(psi)
    length, width = np.sqrt((share * along**2).sum()), np.sqrt((share * across**2).sum())
    slope, offset = trimmed_line(along, times, rng)
    outer, border, sizes = rings[pixels] == 2, rings[pixels] > 0, islands(pixels, neighbours)
    core = (along / length) ** 2 + (across / width) ** 2 <= 1
    small, large = (sizes <= 2).sum(), (sizes > 50).sum()
    row = [total, x0, y0, np.hypot(x0, y0), np.degrees(np.arctan2(y0, x0)), length, width]
    row += [np.degrees(psi), (share * (along / length) ** 3).sum()]
    row += [(share * (along / length) ** 4).sum(), slope, offset]
    row += [np.sqrt(((times - slope * along - offset) ** 2).mean())]
    row += [outer.sum() / n, border.sum() / n, (share * outer).sum(), (share * border).sum()]
    row += [(share * (x * x + y * y < pitch**2)).sum(), (share * core).sum(), share.max()]
    row += [1.0 * count for count in (n, len(sizes), small, len(sizes) - small - large, large)]
    return np.array(row + list(statistics(light)) + list(statistics(times)))


@compiled
def remade(charges, times, camera, spill, night_sky, blur, efficiency, rng):
    """Return the `COLUMNS` of images (n_images, n_pixels), with NaN for those too faint."""
    rows = np.full((len(charges), N_COLUMNS), np.nan)
    for row, (charge, time) in enumerate(zip(charges, times)):  # noqa: B905
        wider = spill * (blur[row] ** 2 - 1)
        degrade(charge, time, camera[-1], wider, night_sky[row], efficiency, rng)
        pixels = cleaned(charge, camera[-1])
        if len(pixels) > 2 and charge[pixels].sum() > LEAST_PE:
            rows[row] = parameters(charge, time, pixels, camera, rng)
    return rows


def camera_of(telescope) -> tuple[tuple, np.ndarray]:
    """Return the geometry, and the share of each pixel's light that the nominal blur spills."""
    geometry = telescope.camera.geometry.transform_to(TelescopeFrame())
    lon, lat = geometry.pix_x.to_value("deg"), geometry.pix_y.to_value("deg")
    pitch = geometry.pixel_width[0].to_value("deg")
    neighbours = np.array([[*near, *[-1] * (6 - len(near))] for near in geometry.neighbors])
    rings = geometry.get_border_pixel_mask(1).astype(int) + geometry.get_border_pixel_mask(2)
    per_deg = BLUR_PER_DEG["LST" if telescope.optics.mirror_area.to_value("m2") > 200 else "MST"]
    variance = (BLUR_DEG**2 + per_deg**2 * (lon**2 + lat**2)) / DIAMETER_IN_SIGMAS**2
    # Light that takes a step in any direction adds half the step's square to each axis.
    step = np.hypot(*(x[0] - x[neighbours[0, 0]] for x in (lon, lat)))
    return (lon, lat, pitch, rings, neighbours), 2 * variance / step**2


def unscaled(table: tables.Table, rows: np.ndarray, name: str) -> np.ndarray:
    return rows[name] / table.attrs[f"CTAFIELD_{table.colnames.index(name)}_TRANSFORM_SCALE"]


def vary(
    source: Path,
    out: Path,
    night_sky: Sequence[float] = (1,),
    blur: Sequence[float] = (1,),
    efficiency: Mapping[int, float] | Sequence[str] | float = 1,
    seed: int = 0,
    geometries: dict | None = None,
) -> None:
    """Write `source` on other nights. Each event draws its sky and blur from these ranges."""
    array, geometries = (
        SubarrayDescription.from_hdf(source),
        {} if geometries is None else geometries,
    )
    shares = Subarray().changed(efficiency=efficiency).efficiency_of(array.tel_ids.tolist())
    if min(*night_sky, *blur) < 1 or shares.max() > 1:
        raise SystemExit("Noise and blur can only be added, and light only taken away.")
    with tables.open_file(source) as old, tables.open_file(out, "w") as new:
        old.root._v_attrs._f_copy(new.root)
        for leaf in old.walk_nodes("/", "Leaf"):
            if not leaf._v_pathname.startswith(LEFT_OUT):
                leaf.copy(_group(new, leaf._v_parent._v_pathname))
        trigger = old.root.dl1.event.subarray.trigger.read()
        events = np.sort(_keys(trigger))
        rng = np.random.default_rng([seed, trigger["obs_id"][0]])
        nights = [rng.uniform(min(ends), max(ends), len(events)) for ends in (night_sky, blur)]
        for table in new.get_node(PARAMETERS):
            tel_id, images = int(table.name[4:]), old.get_node(IMAGES, table.name)
            pixels, rows, telescope = images.read(), table.read(), array.tel[tel_id]
            if str(telescope) not in geometries:
                geometries[str(telescope)] = camera_of(telescope)
            values = remade(
                *(unscaled(images, pixels, name) for name in ("image", "peak_time")),
                *geometries[str(telescope)],
                *(night[np.searchsorted(events, _keys(rows))] for night in nights),
                shares[array.tel_indices[tel_id]],
                rng,
            )
            found = dict(zip(COLUMNS, values.T, strict=True))
            for name in set(table.colnames) - {"obs_id", "event_id", "tel_id"}:
                column = found.get(name, np.nan)
                whole = rows.dtype[name].kind == "i"
                rows[name] = np.nan_to_num(column, nan=-1) if whole else column
            table.modify_rows(rows=rows)


def _keys(rows: np.ndarray) -> np.ndarray:
    return rows["obs_id"].astype(np.int64) * 2**32 + rows["event_id"].astype(np.int64)


def _group(file: tables.File, path: str) -> tables.Group:
    parent, _, name = path.rpartition("/")
    known = path in file
    return file.get_node(path) if known else file.create_group(parent or "/", name, "", None, True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", help="of simulate.py, on nominal nights")
    parser.add_argument("--out", type=Path, required=True, help="a folder; finished files are kept")
    for name in ("night-sky", "blur"):
        parser.add_argument(
            f"--{name}", type=float, nargs="+", default=[1], help="a factor, or a range of them"
        )
    parser.add_argument("--efficiency", nargs="+", default=1, help="as for rayknit stereo apply")
    parser.add_argument("--seed", type=int, default=0)
    a, geometries = parser.parse_args(argv), {}
    a.out.mkdir(parents=True, exist_ok=True)
    for path in a.files:
        if not (out := a.out / path.name).exists():
            partial = out.with_suffix(".part")
            with warnings.catch_warnings(action="ignore"):
                vary(path, partial, a.night_sky, a.blur, a.efficiency, a.seed, geometries)
            partial.rename(out)


if __name__ == "__main__":
    main()
