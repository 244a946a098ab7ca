"""The share of the events from a catalogue that its median sky needs for 3 sigma.

The skies are those of `tracked_skies`. Errors come from resampling the null and the signal skies.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import cyclopts
import numpy as np
import torch
from scipy.special import ndtr
from tracked_skies import AUGER, NINE, CatalogueSky, pool

from rayknit import sky
from rayknit.core.parallel import Workers, piece_generator
from rayknit.sky.correlation.likelihood import log_ratios, statistic_of

PIECE = 450  # A multiple of the number of fields.


@dataclass(frozen=True, kw_only=True)
class BlurredSky(CatalogueSky):
    """Events that are blurred by one angle at every energy, as Auger's likelihood has them."""

    fields: tuple[str, ...] = ("none",)
    angle_deg: float = 15

    def _pool(self, index):
        events = pool("none")
        return events._replace(
            kappa=torch.full_like(events.kappa, math.radians(self.angle_deg) ** -2)
        )


def ratios_of(tests, scenario, n_skies, *stream):
    """Return each test's log-likelihood ratios of each way, on the same skies."""

    def piece(index):
        skies = scenario.draw(PIECE, piece_generator(*stream, index))
        return [log_ratios(test.signal, skies, AUGER, ())[:, 0] for test in tests]

    pieces = Workers().map(piece, range(-(-n_skies // PIECE)), "Skies")
    return [torch.cat(parts) for parts in zip(*pieces, strict=True)]


def with_fields(test, fields):
    """Return the TS that a test of fewer fields has, as a function of `test`'s ratios."""
    signal = sky.Correlation(test.catalogue, fields).signal
    columns = [[*test.signal.priors].index(way) for way in signal.priors]
    return lambda ratios: statistic_of(signal, ratios[:, columns]).numpy()


def needed(statistics, null, signals):
    """Return the share as text. Signal sky i is scored by statistic i modulo their number."""
    rng, n = np.random.default_rng(0), len(statistics)
    null = np.array([statistic(null) for statistic in statistics])
    scores = np.array(
        [[s(one[i::n]) for i, s in enumerate(statistics)] for one in signals.values()]
    )

    def crossing(null, scores):
        margins = np.median(scores - np.quantile(null, ndtr(3), axis=1)[:, None], axis=(1, 2))
        return np.interp(0, margins, [*signals], left=-np.inf, right=np.inf)

    again = [
        crossing(*(rng.choice(a, a.shape[-1], axis=-1) for a in (null, scores))) for _ in range(50)
    ]
    if np.isinf(share := crossing(null, scores)):
        return f"above {max(signals):.1%}" if share > 0 else f"below {min(signals):.1%}"
    return f"{100 * share:.2f} ± {100 * np.ma.masked_invalid(again).std():.2f}%"


def main(
    catalogue: Path,
    *,
    attenuation: str = "auger",
    n_null: int = 120_000,
    n_signal: int = 3600,
    seed: int = 1,
):
    """Compare the default correlation with Auger's likelihood.

    Parameters
    ----------
    catalogue
        The 44 starburst galaxies, with fluxes and distances.
    attenuation
        What the tests assume. The skies have exp(-d / 100 Mpc).
    """
    objects = sky.read_catalogue(catalogue)
    tests = [sky.Correlation(objects, field, attenuation=attenuation) for field in ("all", "none")]
    null = ratios_of(tests, CatalogueSky(catalogue=objects).null(), n_null, seed, 0)
    default, augers = ([with_fields(test, test.assumed.field)] for test in tests)
    told = [with_fields(tests[0], [field]) for field in NINE]
    left_out = [with_fields(tests[0], [*set(NINE) - {field}, "none"]) for field in NINE]
    rivals = {"default": (0, default), "Auger's": (1, augers)}
    fields = {"told the field": (0, told), "default": (0, default), "field left out": (0, left_out)}
    cases = {
        "through the nine fields": (CatalogueSky, {}, (0.045, 0.055, 0.065, 0.075), fields),
        "the same": (CatalogueSky, {}, (0.24, 0.36, 0.48), {"Auger's": (1, augers)}),
        "turbulent blur alone": (CatalogueSky, {"fields": ("none",)}, (0.032, 0.04, 0.048), rivals),
        "a blur of 15°": (BlurredSky, {}, (0.064, 0.076, 0.088, 0.1), rivals),
    }
    for stream, (case, (kind, settings, shares, rows)) in enumerate(cases.items(), 1):
        n_skies, signals = n_signal if rows is fields else n_signal // 3, {}
        for index, share in enumerate(shares):
            scenario = kind(catalogue=objects, share=share, **settings)
            # The share is that of a whole number of events.
            exact = round(share * scenario.n_events) / scenario.n_events
            signals[exact] = ratios_of(tests, scenario, n_skies, seed, stream, index)
        for name, (which, statistics) in rows.items():
            own = {share: ratios[which] for share, ratios in signals.items()}
            print(f"{case}, {name}: {needed(statistics, null[which], own)}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
