"""How often the regions of `sky.locate` hold the source, how large they are, and what it invents.

A true source is found if a fitted one claims more of its events than of any other's, and at least
a fifth of them. Every other fitted source is invented.
"""

import time
from functools import partial

import cyclopts
import numpy as np
import torch
from distorted_skies import Blob, DistortedSource
from tracked_skies import NINE, HeavySource

from rayknit import InputError, sky
from rayknit.sky.region import CONFIDENCES
from rayknit.sky.skies import coordinates_deg
from rayknit.sky.source_fit.posterior import position_angles

DETECTOR = {"observatory": "auger", "angular_resolution_deg": 1, "energy_resolution": 0.07}
LEAST_CLAIM = 0.2
FIRST_SKY = 6300  # The allowances for the field's error were set with earlier ones in view.


def left_out(index, **settings):
    """Return skies through one field, in turn, and the other eight to fit them with."""
    field = NINE[index % len(NINE)]
    return HeavySource(fields=(field,), **settings), [other for other in NINE if other != field]


def known(index):
    return HeavySource(fields=(NINE[index % len(NINE)],), n_signal=90), NINE


def distorted(index):
    return DistortedSource(fields=(NINE[index % len(NINE)],), n_signal=90, seed=index), NINE


def straight(index, **settings):
    return sky.SingleSource(**settings), NINE


CASES = {
    "left-out": partial(left_out, n_signal=90),
    "known": known,
    "distorted": distorted,
    "helium": partial(left_out, n_signal=30, charge=2, pool_size=100_000),
    "two": partial(left_out, n_signal=90, n_sources=2),
    "three": partial(left_out, n_signal=90, n_sources=3),
    "bright": partial(left_out, n_signal=300),
    "blob": lambda index: (Blob(n_signal=120), NINE),
    "straight-helium": partial(straight, n_signal=18),
    "straight-mixed": partial(straight, n_signal=31, composition="mixed"),
    "straight-nitrogen": partial(straight, n_signal=40, composition="nitrogen"),
    "straight-mixed-auger": partial(straight, n_signal=31, composition="mixed", **DETECTOR),
    "isotropic": lambda index: (Blob(n_signal=0), NINE),
}


def located(case, index):
    """Return a row for each true source that is found, and count the true and invented ones."""
    scenario, fields = CASES[case](index)
    seed = 10_000 * [*CASES].index(case) + index
    drawn = scenario.draw(1, torch.Generator().manual_seed(seed))[0]
    ra, dec = coordinates_deg(drawn.directions.numpy())[:2]
    table = {"ra": ra, "dec": dec, "energy": drawn.energy_eev.numpy()}
    try:
        sources = sky.locate(table, getattr(scenario, "observatory", "auger"), fields=fields)
    except InputError as error:  # The check of the exposure refuses a few lists by chance.
        print(f"{case}, sky {index}, is left out: {error}")
        return [], 0, 0

    n_signal, rows = scenario.n_signal, {}
    truths = drawn.source.double().numpy().reshape(-1, 3) if n_signal else []
    for source in sources if n_signal else []:
        claims = source.membership[: len(truths) * n_signal].reshape(-1, n_signal).mean(axis=1)
        if claims.max() >= LEAST_CLAIM and (which := claims.argmax()) not in rows:
            rows[which] = judge(source, truths[which]) | {"field": index % len(NINE)}
            if drawn.deflection is not None:
                rows[which] |= judge_track(source.straight, truths[which], drawn, scenario)
    return [*rows.values()], len(truths), len(sources) - len(rows)


def judge(fit, truth):
    areas = {f"area {c}": fit.area_deg2(c) for c in CONFIDENCES}
    return {"level": fit.credible_level(truth[None])[0], "kind": getattr(fit, "kind", "")} | areas


def judge_track(fit, truth, drawn, scenario):
    """Judge the straight track's own posterior, which is that of `sky.fit_source`."""
    deflection = drawn.deflection.double().numpy()
    strength = (7 if scenario.composition == "nitrogen" else 2) * np.linalg.norm(deflection)
    angle = np.degrees(position_angles(truth, deflection))
    (_, low, high), (_, first, last) = fit.strength(0.95), fit.position_angle_deg(0.95)
    held = {"strength": low <= strength <= high, "angle": (angle - first) % 360 <= last - first}
    return {f"track {name}": value for name, value in judge(fit, truth).items()} | held


def regions(rows, prefix=""):
    levels = np.array([row[prefix + "level"] for row in rows])
    held = " / ".join(f"{np.mean(levels <= c):.3f}" for c in CONFIDENCES)
    areas = (np.median([row[f"{prefix}area {c}"] for row in rows]) for c in CONFIDENCES)
    return f"held {held}, median deg² {' / '.join(f'{area:.3g}' for area in areas)}"


def main(cases: tuple[str, ...] = (*CASES,), n_skies: int = 54):
    """Run the named cases, or all. ``left-out=270`` gives one its own number of skies."""
    for case in cases:
        name, _, count = case.partition("=")
        start, n = time.process_time(), int(count or n_skies)
        skies = (located(name, FIRST_SKY + index) for index in range(n))
        found, n_true, n_invented = zip(*skies, strict=True)
        rows = [row for some in found for row in some]
        print(
            f"{name}: {n} skies, {(time.process_time() - start) / n:.2f} s each, {len(rows)} of "
            f"{sum(n_true)} sources found, {sum(n_invented)} invented",
            flush=True,
        )
        if not rows:
            continue
        kinds = [
            f"{k} {np.mean([row['kind'] == k for row in rows]):.2f}"
            for k in ("track", "field", "blob")
        ]
        print(f"  at 68% / 95%: {regions(rows)}; likeliest kind: {', '.join(kinds)}")
        if "strength" in rows[0]:
            held = (
                f"{key} {np.mean([row[key] for row in rows]):.2f}" for key in ("strength", "angle")
            )
            print(f"  as a track alone: {regions(rows, 'track ')}; at 95% {', '.join(held)}")
        elif name != "blob":
            missed = np.bincount([row["field"] for row in rows if row["level"] > 0.95], minlength=9)
            print(
                f"  missed at 95%, by true field: {dict(zip(NINE, missed.tolist(), strict=True))}"
            )


if __name__ == "__main__":
    cyclopts.run(main)
