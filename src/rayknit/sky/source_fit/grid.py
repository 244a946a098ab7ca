"""Kernels that evaluate patterns for sources on a HEALPix grid, 16 pixels at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from rayknit.core.jit import inlined, kernel
from rayknit.core.simd import LANES, count_less, full, keep_less, load, repeat, store, where_less
from rayknit.sky.source_fit.markov import MIN_COUNT

BLOCK = LANES
TURBULENCE, SOFTNESS, FLOOR = 3, 4, 5  # rows of a ray
KAPPA, HEIGHT, _COS_REACH, _SIN_REACH, _INDEX, _N_ROWS = range(3, 9)  # rows of a spot
# A spot ends at this exponent, and an event's density ratio at this value. Both can only lower
# the evidence.
_FARTHEST_EXPONENT, _LARGEST_RATIO = 9.0, 5e4
_SQUARINGS = 5  # exp(-x) is a cubic that is squared so often, to 0.1% at x = 5
_RESCALE = 2.0**40  # more than two events' factors

# The likelihood is close to a parabola in this root of the source's share, which has even steps.
_N_SHARES, _ROOT, _MOST_SHARE = 16, 6, 0.95
_SHARPEST_SUM = 1.5  # A peak with a larger second difference is integrated as a Gaussian.
_NEGLIGIBLE = 5.0  # Larger shares are left out, once the likelihood has fallen by this much.


class Spots(NamedTuple):
    """Where patterns lead the events back to.

    Attributes
    ----------
    rays
        ``(n_rays, 6, n_events)``: a unit vector, (T / R)², 1 / R², and the detector's variance.
    shares
        ``(n_shares, n_events)``: a nucleus' share of the source's events at each one's energy.
    nuclei, starts
        Pattern p has the nuclei ``starts[p]`` to ``starts[p + 1]``. Each is a row of `shares` and
        one of `rays`.
    blurs
        ``(n_patterns, 3)``: a spot's variance has (T / R)², 1 / R² and 1 with these factors, and
        the detector's.
    """

    rays: np.ndarray
    shares: np.ndarray
    nuclei: np.ndarray
    starts: np.ndarray
    blurs: np.ndarray


class Blocks(NamedTuple):
    """Pixels' centres ``(n, 3)``, those of the 16 in each ``(n, 3, 16)``, and their radius."""

    centres: np.ndarray
    points: np.ndarray
    radius: float


def share_prior(n_events: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shares of the source, and their log prior: flat in the logarithm of its count."""
    low, high = np.power([MIN_COUNT / n_events, _MOST_SHARE], 1 / _ROOT)
    roots = np.linspace(low, high, _N_SHARES)
    weights = 1 / roots
    weights[0] /= 2
    return roots**_ROOT, np.log(weights / weights.sum())


@kernel
def spots_of(spots: Spots, pattern: int, weights: np.ndarray, blur: float) -> np.ndarray:
    """Return a pattern's spots, ``(n_nuclei, n_rows, n_events)``, padded to whole vectors.

    Their heights are multiplied by `weights`, and `blur` is added to their widths.
    """
    first, n_events = spots.starts[pattern], len(weights)
    shape = spots.starts[pattern + 1] - first, _N_ROWS, -(-n_events // LANES) * LANES
    out = np.zeros(shape, np.float32)
    turbulent, smearing, fixed = spots.blurs[pattern]
    for k in range(len(out)):
        row, ray = spots.nuclei[first + k, 0], spots.rays[spots.nuclei[first + k, 1]]
        for i in range(n_events):
            variance = turbulent * ray[TURBULENCE, i] + smearing * ray[SOFTNESS, i] + ray[FLOOR, i]
            kappa = 1 / (variance + fixed + blur**2)
            cos_reach = 1 - _FARTHEST_EXPONENT / kappa
            height = 2 * kappa if kappa > 8 else -2 * kappa / math.expm1(-2 * kappa)
            out[k, 0, i], out[k, 1, i], out[k, 2, i] = ray[0, i], ray[1, i], ray[2, i]
            out[k, KAPPA, i], out[k, HEIGHT, i] = kappa, spots.shares[row, i] * weights[i] * height
            # Past 135° a block's radius could carry the reach over the pole: all is in reach.
            out[k, _COS_REACH, i] = cos_reach if cos_reach > -0.7 else -2.0
            out[k, _SIN_REACH, i], out[k, _INDEX, i] = math.sqrt(max(1 - cos_reach**2, 0.0)), i
    return out


def densities(spots: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """Return the spots' densities at sources ``(n, 3)``, as ``(n_nuclei, n, n_events)``."""
    exponent = (sources.astype(np.float32) @ spots[:, :3] - 1) * spots[:, KAPPA, None]
    return np.exp(exponent.clip(-(2**_SQUARINGS), 0)) * spots[:, HEIGHT, None]


@kernel
def _in_block(
    spots: np.ndarray, blocks: Blocks, block: int, near: np.ndarray, out: np.ndarray
) -> int:
    """Put the densities at a block's points into the first rows of `out`, and count those rows.

    There is one for each event with a spot that reaches the block. `near` is room to work in.
    """
    n, count = spots.shape[2], 0
    cos, sin = math.cos(blocks.radius), math.sin(blocks.radius)
    x, y, z = blocks.centres[block, 0], blocks.centres[block, 1], blocks.centres[block, 2]
    for i in range(0, n, LANES):
        margin = full(-1)
        for at in range(i, spots.size, _N_ROWS * n):
            along = load(spots, at) * x + load(spots, at + n) * y + load(spots, at + 2 * n) * z
            edge = load(spots, at + _COS_REACH * n) * cos - load(spots, at + _SIN_REACH * n) * sin
            margin = max(margin, along - edge)
        store(near, count, keep_less(0, margin, load(spots, i + _INDEX * n)))
        count += count_less(0, margin)

    points, first = blocks.points, 3 * LANES * block
    xs, ys, zs = load(points, first), load(points, first + LANES), load(points, first + 2 * LANES)
    for k in range(len(spots)):
        for j in range(count):
            at = k * _N_ROWS * n + int(near[j])
            gap = 1 - xs * repeat(spots, at) - ys * repeat(spots, at + n)
            gap -= zs * repeat(spots, at + 2 * n)
            t = min(gap * repeat(spots, at + KAPPA * n) * (1 / 2**_SQUARINGS), 1)
            value = 1 - t * (1 - t * (1 / 2 - t * (1 / 6)))
            for _ in range(_SQUARINGS):
                value *= value
            value *= repeat(spots, at + HEIGHT * n)
            store(out, j * LANES, value + load(out, j * LANES) if k else value)
    return count


@kernel
def sums(spots: Spots, blocks: Blocks) -> np.ndarray:
    """Return each pattern's sum of the spots at each point, ``(n_patterns, n_blocks, 16)``."""
    n_blocks, n_events = len(blocks.centres), spots.rays.shape[2]
    out = np.empty((len(spots.blurs), n_blocks, LANES), np.float32)
    near, values = _room(n_events)
    for pattern in range(len(out)):
        found = spots_of(spots, np.int64(pattern), np.ones(n_events), 0.0)
        for block in range(n_blocks):
            total = full(0)
            for j in range(_in_block(found, blocks, block, near, values)):
                total += load(values, j * LANES)
            store(out, (pattern * n_blocks + block) * LANES, total)
    return out


@inlined
def _room(n_events: int) -> tuple[np.ndarray, np.ndarray]:
    n_rows = n_events + 2 * LANES
    return np.empty(n_rows, np.float32), np.empty((n_rows, LANES), np.float32)


@kernel
def evidence(
    spots: Spots,
    weights: np.ndarray,
    blur: float,
    which: np.ndarray,
    where: np.ndarray,
    blocks: Blocks,
    seen: np.ndarray,
    shares: np.ndarray,
    log_prior: np.ndarray,
) -> np.ndarray:
    """Return the log likelihood ratio, averaged over the source's share, and the mean share.

    Row j is for the pattern ``which[j]`` and the block ``where[j]``; rows of one pattern are next
    to each other. `weights` is 1 over the background at each event, `blur` widens every spot, and
    `seen` ``(n_rows, 16)`` is the mean density. The result has the shape ``(2, n_rows, 16)``.
    """
    out, (near, ratios) = np.empty((2, len(which), LANES)), _room(len(weights))
    logs, tops = np.empty((LANES, _N_SHARES)), np.empty(LANES)
    products = np.empty((4, LANES), np.float32)
    found = spots_of(spots, which[0], weights, blur)
    for row in range(len(which)):
        if row and which[row] != which[row - 1]:
            found = spots_of(spots, which[row], weights, blur)
        count = _in_block(found, blocks, where[row], near, ratios)
        scale = 1 / load(seen, row * LANES)
        for j in range(count):
            store(ratios, j * LANES, min(load(ratios, j * LANES) * scale, _LARGEST_RATIO))
        store(ratios, count * LANES, 0)
        n_used, goes_on = 0, True
        while goes_on and n_used < _N_SHARES:
            _products(ratios, count, shares[n_used], shares[n_used + 1], products)
            goes_on = False
            for k in range(n_used, n_used + 2):
                empty = len(weights) * math.log1p(-shares[k]) + log_prior[k]
                for at in range(LANES):
                    rescaled = products[2 + k % 2, at] * math.log(_RESCALE)
                    logs[at, k] = value = empty + math.log(products[k % 2, at]) + rescaled
                    tops[at] = max(tops[at], value) if k else value
                    goes_on |= k > n_used and value > tops[at] - _NEGLIGIBLE
            n_used += 2
        for at in range(LANES):
            out[0, row, at], out[1, row, at] = _over_shares(logs, at, n_used, shares)
    return out


@inlined
def _products(ratios: np.ndarray, count: int, low: float, high: float, out: np.ndarray) -> None:
    """Multiply up 1 + odds × ratio for two shares; then give how often each was rescaled."""
    low_odds, high_odds = full(low / (1 - low)), full(high / (1 - high))
    first, second, n_first, n_second = full(1), full(1), full(0), full(0)
    for j in range(0, count, 2):
        one, other = load(ratios, j * LANES), load(ratios, (j + 1) * LANES)
        first, n_first = _rescaled(first * ((1 + low_odds * one) * (1 + low_odds * other)), n_first)
        second *= (1 + high_odds * one) * (1 + high_odds * other)
        second, n_second = _rescaled(second, n_second)
    store(out, 0, first)
    store(out, LANES, second)
    store(out, 2 * LANES, n_first)
    store(out, 3 * LANES, n_second)


@inlined
def _rescaled(product: Any, times: Any) -> tuple[Any, Any]:
    smaller = where_less(product, _RESCALE, product, product * (1 / _RESCALE))
    return smaller, where_less(product, _RESCALE, times, times + 1)


@inlined
def _over_shares(logs: np.ndarray, at: int, n_used: int, shares: np.ndarray) -> tuple[float, float]:
    """Integrate ``exp(logs[at])``, which has one peak, over the shares, and give their mean."""
    top = 0
    for k in range(n_used):
        top = k if logs[at, k] > logs[at, top] else top
    if 0 < top < n_used - 1:
        slope = (logs[at, top + 1] - logs[at, top - 1]) / 2
        bend = 2 * logs[at, top] - logs[at, top + 1] - logs[at, top - 1]
        if bend > _SHARPEST_SUM:
            share = shares[top] * (shares[top + 1] / shares[top - 1]) ** (slope / bend / 2)
            return logs[at, top] + (slope**2 / bend + math.log(2 * math.pi / bend)) / 2, share
    total = mean = 0.0
    for k in range(n_used):
        term = math.exp(logs[at, k] - logs[at, top])
        total, mean = total + term, mean + term * shares[k]
    return logs[at, top] + math.log(total), mean / total


@kernel
def interpolated(
    logs: np.ndarray, which: np.ndarray, index: np.ndarray, corners: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Interpolate the maps ``logs[which]`` at the points `index`, and return the exponential."""
    out = np.zeros(index.shape, np.float32)
    for row in range(len(index)):
        for at in range(index.shape[1]):
            for k in range(len(corners)):
                point = index[row, at]
                out[row, at] += logs[which[row], corners[k, point]] * weights[k, point]
    return np.exp(out)
