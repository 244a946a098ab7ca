"""A simulated file on other nights: its images under a brighter sky, wider blur or dimmer optics.

The pixels are changed as camera.hh would have changed them, cleaned again, and reduced to
ctapipe's image parameters. That is a hundred times as fast as new showers. Noise and blur can
only be added, and light only taken away. The trigger stays as it was. The output has no
uncertainty columns and no HillasReconstructor result.
"""

import argparse
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py
import numba
import numpy as np

from rayknit.stereo.events.batch import EventIndex
from rayknit.stereo.events.pixels import Camera
from rayknit.stereo.events.subarray import Subarray
from rayknit.stereo.io.images import PIXELS
from rayknit.stereo.io.instrument import read_cameras
from rayknit.stereo.io.matching import ids_of
from rayknit.stereo.io.reader import IMAGES, EventFile
from rayknit.stereo.io.tables import Table, write_rows

LEFT_OUT, AT_ONCE = ("dl2", "simulation/event/telescope"), 2000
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
PIXEL_WIDTH = 0.98  # Of the step from one to the next.
SCALES = {"image": 10, "peak_time": 100}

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
    light, times = charge[pixels].astype(np.float64), time[pixels].astype(np.float64)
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
    """Change images (n_images, n_pixels). Return their masks, and their `COLUMNS` or NaN."""
    rows, masks = np.full((len(charges), N_COLUMNS), np.nan), np.zeros(charges.shape, np.bool_)
    for row, (charge, time) in enumerate(zip(charges, times)):  # noqa: B905
        wider = spill * (blur[row] ** 2 - 1)
        degrade(charge, time, camera[-1], wider, night_sky[row], efficiency, rng)
        charge[:] = np.rint(10 * charge) / 10
        pixels = cleaned(charge, camera[-1])
        masks[row][pixels] = True
        if len(pixels) > 2 and charge[pixels].sum() > LEAST_PE:
            rows[row] = parameters(charge, time, pixels, camera, rng)
    return masks, rows


def camera_of(camera: Camera, mirror_area_m2: float) -> tuple[tuple, np.ndarray]:
    """Return the geometry, and the share of each pixel's light that the nominal blur spills."""
    (lon, lat), neighbours = camera.place_deg.T.copy(), camera.neighbours
    second = np.append(camera.border, False)[neighbours].any(1) | camera.border
    step = np.hypot(*(x[0] - x[neighbours[0, 0]] for x in (lon, lat)))
    per_deg = BLUR_PER_DEG["LST" if mirror_area_m2 > 200 else "MST"]
    variance = (BLUR_DEG**2 + per_deg**2 * (lon**2 + lat**2)) / DIAMETER_IN_SIGMAS**2
    # Light that takes a step in any direction adds half the step's square to each axis.
    return (
        lon,
        lat,
        PIXEL_WIDTH * step,
        camera.border + 1 * second,
        neighbours,
    ), 2 * variance / step**2


def vary(
    source: Path,
    out: Path,
    night_sky: Sequence[float] = (1,),
    blur: Sequence[float] = (1,),
    efficiency: Mapping[int, float] | Sequence[str] | float = 1,
    seed: int = 0,
) -> None:
    """Write `source` on other nights. Each event draws its sky and blur from these ranges."""
    with EventFile(source) as old:
        array, cameras, (obs_id, event_id) = old.array, read_cameras(old), old.keys()
    shares = Subarray().changed(efficiency=efficiency).efficiency_of(array.tel_id.tolist())
    if min(*night_sky, *blur) < 1 or shares.max() > 1:
        raise SystemExit("Noise and blur can only be added, and light only taken away.")
    index, rng = EventIndex(obs_id, event_id), np.random.default_rng([seed, obs_id[0]])
    nights = [rng.uniform(min(ends), max(ends), len(obs_id)) for ends in (night_sky, blur)]
    with h5py.File(shutil.copyfile(source, out), "r+") as file:
        for group in filter(file.__contains__, LEFT_OUT):
            del file[group]
        for name in file[IMAGES]:
            telescope = array.tel_id.tolist().index(int(name[4:]))
            camera = camera_of(cameras[telescope], array.mirror_area_m2[telescope])
            stored = file[IMAGES][name], file[PIXELS][name]
            table, images = map(Table, stored)
            for start in range(0, len(table), AT_ONCE):
                rows, pixels = (each.read(start, start + AT_ONCE) for each in (table, images))
                changed = {x: images.decoded(pixels, x, np.arange(len(rows))) for x in SCALES}
                own = (night[index.rows(*ids_of(rows))] for night in nights)
                masks, values = remade(*changed.values(), *camera, *own, shares[telescope], rng)
                for column, scale in SCALES.items():
                    pixels[column] = np.rint(scale * changed[column])
                if "image_mask" in images.names:
                    pixels["image_mask"] = masks
                found = dict(zip(COLUMNS, values.T, strict=True))
                for column in set(table.names) - {"obs_id", "event_id", "tel_id"}:
                    whole, value = rows.dtype[column].kind == "i", found.get(column, np.nan)
                    rows[column] = np.nan_to_num(value, nan=-1) if whole else value
                for dataset, new in zip(stored, (rows, pixels), strict=True):
                    write_rows(dataset, start, new)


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
    a = parser.parse_args(argv)
    a.out.mkdir(parents=True, exist_ok=True)
    for path in a.files:
        if not (out := a.out / path.name).exists():
            partial = out.with_suffix(".part")
            vary(path, partial, a.night_sky, a.blur, a.efficiency, a.seed)
            partial.rename(out)


if __name__ == "__main__":
    main()
