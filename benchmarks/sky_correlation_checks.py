"""Whether a correlation's weighted p-values, and its fitted shares, are right."""

from types import SimpleNamespace

import cyclopts
import numpy as np
from tracked_skies import AUGER, CatalogueSky

from rayknit import sky
from rayknit.core.parallel import piece_generator
from rayknit.sky.inference.significance import NullSampler
from rayknit.sky.simulate import Isotropic

app = cyclopts.App()

THREE = {"ra": [196.4, 11.9, 40.7], "dec": [-49.5, -25.3, 0], "flux": [6.6, 6, 4.9]}
AT_THE_EDGE = {"ra": [190], "dec": [43], "flux": [1]}
CASES = {
    "Auger's likelihood, 300 events": (THREE, "none", 300),
    "the same, 15 events": (THREE, "none", 15),
    "one object at the edge of the view, 100 events": (AT_THE_EDGE, "none", 100),
    "two fields, 100 events": (THREE, ["jf12", "uf23-base", "none"], 100),
}


@app.command
def tails(*, n_skies: int = 300_000, p_value: float = 5e-4, n_seeds: int = 10):
    """Compare importance sampling with counting, for a scan of five thresholds."""
    for name, (table, field, n_events) in CASES.items():
        test = sky.Correlation(table, field, attenuation="none").scanning((40, 44, 48, 52, 56))
        null = Isotropic(AUGER, sky.Spectrum().sample((n_events,), piece_generator(0)))
        counter = NullSampler(test, null)
        counter.count(n_skies)
        score = float(np.quantile(counter.distribution.direct, 1 - p_value))
        samplers = (NullSampler(test, null, seed) for seed in range(1, n_seeds + 1))
        found = [sampler.p_value(score, sky.Precision(min_skies=1000)) for sampler in samplers]
        ratios = np.array([p.value for p in found]) / p_value
        error = np.hypot((n_skies * p_value) ** -0.5, ratios.std(ddof=1) / n_seeds**0.5)
        print(
            f"{name}: estimate / count = {ratios.mean():.2f} ± {error:.2f}; seeds differ by "
            f"{ratios.std(ddof=1) / ratios.mean():.0%}, and state "
            f"{np.mean([p.relative_error for p in found]):.0%}; { ({p.method for p in found}) }",
            flush=True,
        )


@app.command
def far_tail(*, score: float = 32, n_seeds: int = 50):
    """Compare importance sampling with splitting near 5 sigma, and its errors with its scatter."""
    test = sky.Correlation(THREE, "none", attenuation="none").scanning((40, 44, 48, 52, 56))
    null = Isotropic(AUGER, sky.Spectrum().sample((100,), piece_generator(0)))
    precision = sky.Precision(0.12, min_skies=1000)
    found = [NullSampler(test, null, seed).p_value(score, precision) for seed in range(n_seeds)]
    values, errors = np.array([(p.value, p.error) for p in found]).T
    within = np.mean(np.abs(values - values.mean()) < 2 * errors)
    print(
        f"Weighted: {values.mean():.2e} ± {values.std() / n_seeds**0.5:.0e}; seeds differ by "
        f"{values.std(ddof=1) / values.mean():.1%}, and state {errors.mean() / values.mean():.1%}; "
        f"{within:.0%} lie within two errors"
    )
    untilted = SimpleNamespace(name="split", fingerprint="split", evaluate=test.evaluate)
    print(f"Split: {NullSampler(untilted, null).p_value(score, precision)}")


@app.command
def shares(catalogue: str, *, share: float = 0.1, n_skies: int = 90):
    """Fit skies that have a `share` of their events from a catalogue, through the nine fields."""
    test = sky.Correlation(catalogue)
    scenario = CatalogueSky(catalogue=test.catalogue, share=share)
    fits = test.describe(scenario.draw(n_skies, piece_generator(2)), AUGER)
    fitted = np.array([fit.signal_fraction for fit in fits])
    low, high = np.array([fit.signal_fraction_interval for fit in fits]).T
    right = np.mean([fit.field == scenario.fields[i % 9] for i, fit in enumerate(fits)])
    print(
        f"Fitted {fitted.mean():.1%} ± {fitted.std() / n_skies**0.5:.1%}, "
        f"each to {fitted.std():.1%}; "
        f"the interval holds the truth in {np.mean((low < share) & (share < high)):.0%}; "
        f"the best field is the true one in {right:.0%}"
    )


if __name__ == "__main__":
    app()
