"""The many kinds of single-source sky that the track network is trained on."""

import math
from dataclasses import replace
from typing import Final, NamedTuple

import numpy as np
import torch

from rayknit.sky.inputs.observatories import OBSERVATORIES
from rayknit.sky.networks.tracks.seeds import typical_size
from rayknit.sky.physics.composition import Nuclei
from rayknit.sky.simulate import SingleSource, Spectrum

N_EVENTS_RANGE = (20, 20_000)
THRESHOLD_RANGE_EEV = (20.0, 80.0)

# Half of the cases are like today's lists: about 1000 events above 40 EeV.
USUAL_N_EVENTS, USUAL_THRESHOLD_EEV, _SHARE_USUAL = (600, 1600), 40, 0.5
_SHARE_FULL_SKY = 0.5
_SHAPES: Final = ("auger-2017", "auger-2020", "power-law")


class _Pattern(NamedTuple):
    """A kind of source. `charge` and `size` times `typical_size` put it at about 3 sigma."""

    share: float
    nuclei: Nuclei
    is_wide: bool
    charge: int
    size: float


_PATTERNS = (
    _Pattern(0.28, "helium", False, 2, 1.0),
    _Pattern(0.22, "mixed", False, 2, 1.8),
    _Pattern(0.18, "light", False, 2, 1.35),
    _Pattern(0.07, "proton", False, 1, 1.0),
    _Pattern(0.08, "nitrogen", False, 7, 1.0),
    _Pattern(0.11, "helium", True, 2, 1.0),
    _Pattern(0.04, "mixed", True, 2, 1.5),
    _Pattern(0.02, "proton", True, 1, 1.0),
)
_MEDIAN_T, _WIDE_T = 0.62, (1.5, 4.0)  # JF12's, and a range around the paper's 2.8; in rad EV.
# Some sources are seen with resolutions around Auger's 1° and 7%.
_SHARE_BLURRED, _ANGULAR_RESOLUTION_DEG, _ENERGY_RESOLUTION = 0.25, (0.3, 1.5), (0.05, 0.15)
# Sizes over that at 3 sigma. Most are where the score decides; some background always remains.
_SHARE_STRONG, _STRONG, _WEAK, MAX_SIGNAL_SHARE = 0.08, (1.6, 8), (0.72, 1.6), 0.8

PRIOR = (
    "one source, in most cases near the threshold of detection (about 7 to 30 of 1000 events): "
    "helium (39%), protons (9%), nitrogen (8%), or a mixture in which CNO has a share of 0.4 "
    "(26%) or 0.15 (18%)"
)


def random_site(random: np.random.Generator) -> str:
    """Draw a latitude within 80° and a largest zenith angle from 40° to 80°, in steps of 10°."""
    return f"{random.integers(-8, 9) * 10}:{random.integers(4, 9) * 10}"


def empty_sky(
    random: np.random.Generator, observatory: str | None, n_events: int | None, eev: float | None
) -> SingleSource:
    """Return a scenario without a source, above the threshold `eev`. Whatever is None is drawn."""
    usual = random.random() < _SHARE_USUAL
    size = round(log_uniform(random, *(USUAL_N_EVENTS if usual else N_EVENTS_RANGE)))
    threshold = USUAL_THRESHOLD_EEV if usual else round(log_uniform(random, *THRESHOLD_RANGE_EEV))
    sites = (*OBSERVATORIES, random_site(random))
    site = "uniform" if random.random() < _SHARE_FULL_SKY else sites[random.integers(len(sites))]
    spectrum = Spectrum(_SHAPES[0 if usual else random.integers(len(_SHAPES))], eev or threshold)
    return SingleSource(n_events or size, 0, observatory=observatory or site, spectrum=spectrum)


def with_source(empty: SingleSource, random: np.random.Generator) -> SingleSource:
    """Put a source of a random kind, mostly a weak one, into a scenario."""
    pattern = _PATTERNS[random.choice(len(_PATTERNS), p=[kind.share for kind in _PATTERNS])]
    turbulent = log_uniform(random, *_WIDE_T) if pattern.is_wide else None
    blurred = random.random() < _SHARE_BLURRED
    angular_deg = random.uniform(*_ANGULAR_RESOLUTION_DEG) * blurred

    exposure, median = empty.exposure, torch.tensor(0.5)
    density = empty.n_events * exposure.density_at(exposure.sin_dec_at(median))
    scatter = (turbulent or _MEDIAN_T) * pattern.charge / empty.spectrum.energy_at(median)
    width = scatter.hypot(torch.tensor(math.radians(angular_deg)))
    size = pattern.size * float(typical_size(density, width))
    size *= relative_size(random)
    return replace(
        empty,
        n_signal=min(round(size), round(MAX_SIGNAL_SHARE * empty.n_events)),
        composition=pattern.nuclei,
        turbulent=turbulent or "map",
        angular_resolution_deg=angular_deg,
        energy_resolution=random.uniform(*_ENERGY_RESOLUTION) * blurred,
    )


def relative_size(random: np.random.Generator) -> float:
    """Draw a source's number of events, over that at 3 sigma."""
    return log_uniform(random, *(_STRONG if random.random() < _SHARE_STRONG else _WEAK))


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    """Draw a number whose logarithm is uniform."""
    return math.exp(random.uniform(math.log(low), math.log(high)))
