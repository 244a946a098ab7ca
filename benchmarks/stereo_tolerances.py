"""What a mismatch between a stereo model and its input costs, and where the guards refuse it.

    python benchmarks/stereo_tolerances.py FILE... [--model NAME] [--faults FILE] [--slices N]

Each FILE is a simulation of one pointing and particle, with truth. The first table gives the harm
on each. The second gives it for the gamma rays of --faults, with one column spoilt at a time. The
third counts the refusals among parts of the files that pass whole: short stretches, energy ranges,
a small patch of sky, and one type of telescope. Errors are from resampling showers.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rayknit import InputError, stereo
from rayknit.stereo.events import PARAMETERS, frames
from rayknit.stereo.events.domain import Cleaning

GAMMANESS_CUT = 0.8
# In the camera of a large telescope, whose focal length is 28 m.
METRES_A_DEGREE = 0.49
INTENSITIES = ("hillas_intensity", *(f"intensity_{x}" for x in ("max", "min", "mean", "std")))
Fault = Callable[[stereo.Events], stereo.Events]


def scaled(factor: float, *names: str) -> Fault:
    def spoil(events: stereo.Events) -> stereo.Events:
        parameters = events.parameters.copy()
        parameters[:, [PARAMETERS.index(name) for name in names]] *= factor
        return replace(events, parameters=parameters)

    return spoil


def moved(factors: float | Sequence[float]) -> Fault:
    return lambda e: replace(e, array=replace(e.array, position_m=e.array.position_m * factors))


FAULTS: dict[str, Fault] = {
    **{f"intensities × {f}": scaled(f, *INTENSITIES) for f in (0.9, 1.03, 1.06, 1.1, 2)},
    **{f"widths × {f}": scaled(f, "hillas_width") for f in (0.9, 0.95, 1.03, 1.05, 1.1)},
    **{f"lengths × {f}": scaled(f, "hillas_length") for f in (1.05, 1.1)},
    **{f"positions × {f}": moved(f) for f in (0, 0.77, 0.9, 1.1, 1.2, 1.3, 3.28, 100)},
    "positions with east for west": moved([1, -1, 1]),
    "positions with x and y swapped": lambda e: replace(
        e, array=replace(e.array, position_m=e.array.position_m[:, [1, 0, 2]])
    ),
    "lengths and widths in radians": scaled(np.pi / 180, "hillas_length", "hillas_width"),
    "lengths and widths in metres": scaled(METRES_A_DEGREE, "hillas_length", "hillas_width"),
    "psi in degrees, stated as radians": scaled(180 / np.pi, "hillas_psi"),
    "psi in radians": scaled(np.pi / 180, "hillas_psi"),
    "psi mirrored": scaled(-1, "hillas_psi"),
    "times × 4": scaled(4, *(n for n in PARAMETERS if "tim" in n and not n.endswith(("ss", "is")))),
}


def refusal(model: stereo.Model, events: stereo.Events) -> str | None:
    try:
        model.guard().add(events)
    except InputError as error:
        return str(error)
    return None


def harm(model: stereo.Model, events: stereo.Events) -> list[str]:
    """Return the energy bias, the coverage of energy and direction, and the share that passes."""
    found, truth = replace(model, allow_mismatch=True).predict(events), events.truth
    assert truth is not None
    valid = found.is_valid
    cosine = np.prod([frames.frame_at(x.alt_deg, x.az_deg)[:, 2] for x in (found, truth)], 0).sum(1)
    columns = np.array(
        [
            found.energy_tev / truth.energy_tev - 1,
            abs(found.energy_tev - truth.energy_tev) < found.energy_uncert_tev,
            cosine > np.cos(np.radians(found.ang_distance_uncert_deg)),
            found.gammaness > GAMMANESS_CUT,
        ]
    )[:, valid]
    showers, shower = np.unique(truth.shower[valid], return_inverse=True)
    weights = np.random.default_rng(0).poisson(1, (100, len(showers)))
    samples = [columns, *(columns.repeat(w[shower], axis=1) for w in weights)]
    figures = 100 * np.array([[np.median(s[0]), *s[1:].mean(1)] for s in samples])
    cells = [f"{x:.1f} ± {e:.1f}" for x, e in zip(figures[0], figures[1:].std(0), strict=True)]
    return [*cells, "refused" if refusal(model, events) else "accepted"]


def parts(events: stereo.Events, n_slices: int) -> Iterator[tuple[str, stereo.Events]]:
    truth, generator = events.truth, np.random.default_rng(0)
    assert truth is not None
    for size in (3, 10, 30, 100, 300, 1000):
        for start in generator.integers(max(len(events) - size, 1), size=n_slices):
            yield f"{size} events in a row", events.select(slice(start, start + size))
    for low, high in (0, 0.1), (0.1, 1), (1, np.inf), (5, np.inf):
        yield "an energy range", events.select((truth.energy_tev > low) & (truth.energy_tev < high))
    axes = frames.frame_at(truth.alt_deg, truth.az_deg)[:, 2]
    for centre in generator.choice(axes, n_slices // 10 + 1):
        yield "within 1° of a point", events.select(axes @ centre > np.cos(np.radians(1)))
    area = events.array.mirror_area_m2[events.telescope]
    for value in np.unique(area):
        yield "one type of telescope", events.select(slice(None), area == value)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def read(path: Path, cleaning: Cleaning | None = None) -> stereo.Events:
    with stereo.EventFile(path) as file:
        return file.read(truth=True, cleaning=cleaning)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--model", default="geant4-north")
    parser.add_argument("--faults", type=Path, help="a file of gamma rays that fits the model")
    parser.add_argument("--slices", type=int, default=0, help="stretches of each size and file")
    arguments = parser.parse_args(argv)
    model = stereo.load_model(arguments.model, "cpu")
    figures = "Energy bias (%)", "Energies covered", "Directions covered", "Pass", "Guard"
    rows, refused = [], dict[str, list[bool]]()
    for path in arguments.files:
        events = read(path, model.cleaning)
        alt, az = events.pointing_deg[0]
        axis = frames.frame_at(alt, az)[0, 2]
        across = np.linalg.norm(np.cross(axis, events.site.field_vector_ut(events.site)))
        rows.append(
            [path.name, f"{90 - alt:.0f}°, {az:.0f}°", f"{across:.1f}", *harm(model, events)]
        )
        if arguments.slices and not refusal(model, events):
            for name, part in parts(events, arguments.slices):
                refused.setdefault(name, []).append(bool(message := refusal(model, part)))
                if message:
                    print(f"{path.name}, {name}: {message}")
    table(["File", "Zenith, azimuth", "Field across (µT)", *figures], rows)
    if arguments.faults:
        events = read(arguments.faults, model.cleaning)
        table(["Fault", *figures], [[k, *harm(model, f(events))] for k, f in FAULTS.items()])
    if refused:
        table(["Part", "Tried", "Refused"], [[k, len(v), sum(v)] for k, v in refused.items()])


if __name__ == "__main__":
    main()
