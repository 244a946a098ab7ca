"""The significance of a count over a measured background."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr


def li_ma(n_on: ArrayLike, n_off: ArrayLike, alpha: ArrayLike) -> np.ndarray:
    """Return formula 17 of Li and Ma (1983, ApJ 272, 317), negative for a deficit.

    `alpha` is the exposure of the on region over that of the off region.
    """
    on, off, ratio = (np.asarray(values, float) for values in (n_on, n_off, alpha))
    expected_off = (on + off) / (1 + ratio)
    deviance = 2 * (rel_entr(on, ratio * expected_off) + rel_entr(off, expected_off))
    return np.sign(on - ratio * off) * np.sqrt(deviance.clip(0))
