"""The posterior of one deflected source above an isotropic background, and its Markov chain.

A state is one array. It holds a right-handed frame at the pivot, the place where the track has
events of the median energy: the pivot itself, the tangent towards lower energies, and their
normal. The pattern fixes the pivot whatever the deflection, so each move changes one thing that
the data determine on its own.
"""

import math
from typing import NamedTuple

import numpy as np

from rayknit.core.jit import kernel, kernel_with

PIVOT, TANGENT, NORMAL = 0, 3, 6
# STRENGTH and WIDTH are D Z and T Z in rad EeV, of the one charge or of the mixture's helium.
# HEIGHT is the log posterior.
STRENGTH, WIDTH, COUNT, MIXED, ANGLE_RESOLUTION, ENERGY_RESOLUTION, HEIGHT, N_FIELDS = range(9, 17)

# The prior. D Z falls off beyond about JF12's mean for helium, and reaches past it for iron.
STRENGTH_SCALE, MAX_STRENGTH = 15.0, 200.0
MIN_WIDTH, MAX_WIDTH = 0.1, 30.0
MIN_COUNT = 3.0  # any two events lie on a track

SLIDE, SHIFT, TURN, TRADE, STRETCH, PULL, WIDEN, RECOUNT, DETECT, RELABEL, N_MOVES = range(11)
# Step sizes bear on speed alone. A step is a multiple of its parameter's error, which falls as the
# root of the count. That error is only a guess, so each step is scaled by e^-1 to e^2 besides.
_STEP_E_FOLDS, _STEP_OFFSET = 3.0, 1.0
_POSITION_STEP, _SLOPE_STEP, _WIDTH_STEP = 2.0, 5.0, 1.5
_LEAST_LEVER = 0.05  # of the pivot's 1/E: keeps steps finite where all energies are equal
# The charge ratios at which one nucleus' track can pass for another's: H, He and N.
_CONFUSIONS = (1.0, 2.0, 0.5, 3.5, 1 / 3.5)
_SWITCH_CHANCE = 0.7  # that a relabelling also switches between one nucleus and the mixture
_SHARE_OF_ONE_NUCLEUS = 0.55  # about half of a mixture
# The variance, in rad², up to which the energy resolution draws a blur out. Beyond it the density
# would add up to well over 1, and a source that covers the sky would win on that alone.
_LONGEST_SMEAR = 0.1
_LARGEST_PRODUCT = 1e200  # one more ratio cannot make it overflow
_LARGEST_EXPONENT = 40.0  # beyond, a density adds nothing to 1 in double precision
_FARTHEST_EXPONENT = 25.0  # beyond, a density is 1e-11 of its peak, and the event is passed over

vectorised = kernel_with(fastmath=True, forceinline=True)


class Problem(NamedTuple):
    """The events, and what is known besides.

    Attributes
    ----------
    directions, inverse_energy
        ``(3, n_events)`` and ``(n_events,)``, in 1/EeV.
    distances, softest
        The events' angles from the first one, which rise, and the largest 1/E.
    quantiles
        A few values of 1/E that stand for the spectrum; the middle one is the pivot's.
    charges, shares
        The mixture, in ascending charges relative to helium.
    smoothed, blurs
        The exposure's density against declination, ``(n_declinations, n_blurs)``, as a source
        blurred by each of the geometrically spaced `blurs` sees it.
    max_angle_resolution, max_energy_resolution
        Where the flat priors of the detector's widths end, in rad and in ln E.
    weights
        A factor on the source's density at each event, for one nucleus and then for each of the
        mixture's, ``(1 + n_charges, n_events)``. Other sources and charge estimates enter here.
    """

    directions: np.ndarray
    inverse_energy: np.ndarray
    distances: np.ndarray
    softest: float
    quantiles: np.ndarray
    charges: np.ndarray
    shares: np.ndarray
    smoothed: np.ndarray
    blurs: np.ndarray
    max_angle_resolution: float
    max_energy_resolution: float
    weights: np.ndarray


@kernel
def log_posterior(state: np.ndarray, problem: Problem) -> float:
    """Return the log density, which is flat in the logarithms of width and count."""
    n_events = len(problem.inverse_energy)
    if not (
        0 <= state[STRENGTH] <= MAX_STRENGTH
        and MIN_WIDTH <= state[WIDTH] <= MAX_WIDTH
        and MIN_COUNT <= state[COUNT] < n_events
        and 0 <= state[ANGLE_RESOLUTION] <= problem.max_angle_resolution
        and 0 <= state[ENERGY_RESOLUTION] <= problem.max_energy_resolution
    ):
        return -np.inf
    share = state[COUNT] / n_events
    odds = share / (1 - share)
    total = n_events * math.log1p(-share) - 2 * math.log1p(state[STRENGTH] / STRENGTH_SCALE)
    product = 1.0  # of many ratios, to save logarithms
    for ratio in density_ratios(state, problem):
        product *= 1 + odds * ratio
        if product > _LARGEST_PRODUCT:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@kernel
def density_ratios(state: np.ndarray, problem: Problem) -> np.ndarray:
    """Return the source's density over the exposure's, for the first events, which it reaches."""
    charges, shares = (
        (problem.charges, problem.shares) if state[MIXED] else (np.ones(1), np.ones(1))
    )
    acceptance = _acceptance(state, problem, charges, shares)
    ratios = np.zeros(_n_in_reach(state, problem, charges[-1]))
    for k in range(len(charges)):
        near = ratios[: _n_in_reach(state, problem, charges[k])]
        weights = problem.weights[k + int(state[MIXED])]
        _add_nucleus(near, state, problem, charges[k], shares[k] / acceptance, weights)
    return ratios


def log_prior_volume(problem: Problem) -> float:
    """Return the logarithm of the integral of the prior that `log_posterior` holds."""
    frames, strengths = 8 * math.pi**2, 1 / (1 / STRENGTH_SCALE + 1 / MAX_STRENGTH)
    widths, counts = MAX_WIDTH / MIN_WIDTH, len(problem.inverse_energy) / MIN_COUNT
    detector = problem.max_angle_resolution * problem.max_energy_resolution
    return math.log(2 * frames * strengths * math.log(widths) * math.log(counts) * detector)


@vectorised
def _n_in_reach(state: np.ndarray, problem: Problem, charge: float) -> int:
    """Return how many of the first events hold all that this nucleus adds to the likelihood."""
    first = problem.directions[:, 0]
    cos_off = first[0] * state[PIVOT] + first[1] * state[PIVOT + 1] + first[2] * state[PIVOT + 2]
    to_pivot, softest = state[STRENGTH] * _pivot_inverse_energy(problem), charge * problem.softest
    along = max(to_pivot, state[STRENGTH] * softest - to_pivot)
    spread2 = state[WIDTH] ** 2 + (state[STRENGTH] * state[ENERGY_RESOLUTION]) ** 2
    cos_blur = 1 - _FARTHEST_EXPONENT * (spread2 * softest**2 + state[ANGLE_RESOLUTION] ** 2)
    reach = math.acos(min(max(cos_off, -1.0), 1.0)) + along + math.acos(max(cos_blur, -1.0))
    return int(np.searchsorted(problem.distances, reach, side="right"))


@vectorised
def _add_nucleus(
    ratios: np.ndarray,
    state: np.ndarray,
    problem: Problem,
    charge: float,
    scale: float,
    weights: np.ndarray,
) -> None:
    """Add the density of one kind of nucleus at each event, times `scale` and the `weights`.

    It is a Fisher distribution, drawn out along the track by the energy resolution. Its norm is
    right to first order in that smear.
    """
    x, y, z = problem.directions[0], problem.directions[1], problem.directions[2]
    inverse_energy = problem.inverse_energy
    pivot_x, pivot_y, pivot_z, ahead_x, ahead_y, ahead_z, normal_x, normal_y, normal_z = state[:9]
    strength, width2 = state[STRENGTH] * charge, (state[WIDTH] * charge) ** 2
    floor, smear2 = state[ANGLE_RESOLUTION] ** 2, (strength * state[ENERGY_RESOLUTION]) ** 2
    to_pivot = state[STRENGTH] * _pivot_inverse_energy(problem)
    for i in range(len(ratios)):
        up = x[i] * pivot_x + y[i] * pivot_y + z[i] * pivot_z
        ahead = x[i] * ahead_x + y[i] * ahead_y + z[i] * ahead_z
        across = x[i] * normal_x + y[i] * normal_y + z[i] * normal_z
        cos_across = math.sqrt(abs(1 - across**2))
        place = strength * inverse_energy[i] - to_pivot
        cos_miss = _cos(place) * up + _cos(place - math.pi / 2) * ahead
        sideways = width2 * inverse_energy[i] ** 2 + floor
        smear = max(min(smear2 * inverse_energy[i] ** 2, _LONGEST_SMEAR - sideways), 0.0)
        lengthwise = sideways + smear
        kappa = 1 / math.sqrt(sideways * lengthwise)
        height = kappa / (2 * math.pi * (1 - _decay(2 * kappa)) * (1 + smear / 8))
        exponent = (1 - cos_across) * lengthwise + (cos_across - cos_miss) * sideways
        ratios[i] += scale * weights[i] * height * _decay(exponent * kappa**2)


@vectorised
def _cos(angle: float) -> float:
    """Return the cosine to 1e-7. The library's would keep a loop from being vectorised."""
    turns = angle / (2 * math.pi)
    half2 = (math.pi * (turns - np.rint(turns))) ** 2
    tail = 1 / 40320 + half2 * (-1 / 3628800 + half2 / 479001600)
    half = 1 + half2 * (-1 / 2 + half2 * (1 / 24 + half2 * (-1 / 720 + half2 * tail)))
    return 2 * half * half - 1


@vectorised
def _decay(exponent: float) -> float:
    """Return exp(-exponent) to 1e-6, likewise."""
    part = min(exponent, _LARGEST_EXPONENT) / 64
    return (1 - part * (1 - part * (1 / 2 - part * (1 / 6 - part / 24)))) ** 64


@kernel
def _pivot_inverse_energy(problem: Problem) -> float:
    return problem.quantiles[len(problem.quantiles) // 2]


@kernel
def _acceptance(
    state: np.ndarray, problem: Problem, charges: np.ndarray, shares: np.ndarray
) -> float:
    """Return the exposure's density, averaged over where the source's events arrive."""
    table, blurs = problem.smoothed, problem.blurs
    total, step = 0.0, math.log(blurs[1] / blurs[0])
    for k in range(len(charges)):
        for inverse_energy in problem.quantiles:
            inverse_rigidity = charges[k] * inverse_energy
            place = state[STRENGTH] * (inverse_rigidity - _pivot_inverse_energy(problem))
            z = state[PIVOT + 2] * _cos(place) + state[TANGENT + 2] * _cos(place - math.pi / 2)
            row = round((math.asin(min(max(z, -1.0), 1.0)) / math.pi + 0.5) * (len(table) - 1))
            blur = math.log(max(state[WIDTH] * inverse_rigidity / blurs[0], 1.0)) / step
            column = min(int(blur), len(blurs) - 2)
            low, high = table[row, column], table[row, column + 1]
            total += shares[k] * (low + min(blur - column, 1.0) * (high - low))
    return total / len(problem.quantiles)


@kernel
def _turn(state: np.ndarray, first: int, second: int, angle: float) -> None:
    """Rotate two axes of the frame, the first towards the second."""
    cos, sin = math.cos(angle), math.sin(angle)
    for axis in range(3):
        a, b = state[first + axis], state[second + axis]
        state[first + axis], state[second + axis] = cos * a + sin * b, cos * b - sin * a


@kernel
def reinterpret(state: np.ndarray, problem: Problem, ratio: float) -> None:
    """Keep the source, and take the track for that of a nucleus with `ratio` times less charge."""
    _turn(state, PIVOT, TANGENT, (ratio - 1) * state[STRENGTH] * _pivot_inverse_energy(problem))
    state[STRENGTH] *= ratio
    state[WIDTH] *= ratio


@kernel
def _propose(state: np.ndarray, problem: Problem, move: int, draws: np.ndarray) -> float:
    """Change the state by two uniform `draws`, and return the log of the move's Jacobian.

    A step's size never depends on what it changes, so that it is its own reverse's size.
    """
    scale = math.exp(_STEP_E_FOLDS * draws[1] - _STEP_OFFSET)
    step = (2 * draws[0] - 1) * scale / math.sqrt(state[COUNT])
    inverse_energy = _pivot_inverse_energy(problem)
    blur = math.hypot(state[WIDTH] * inverse_energy, state[ANGLE_RESOLUTION])
    lever = problem.quantiles[-1] - problem.quantiles[0] + _LEAST_LEVER * inverse_energy
    if move in (SLIDE, SHIFT):
        _turn(state, PIVOT, TANGENT if move == SLIDE else NORMAL, _POSITION_STEP * step * blur)
    elif move == TURN:
        _turn(state, TANGENT, NORMAL, _SLOPE_STEP * step * blur / (state[STRENGTH] * lever + blur))
    elif move == STRETCH:
        state[STRENGTH] += _SLOPE_STEP * step * blur / lever
    elif move == PULL:
        # In a mixture the heavy nuclei fix a place far down the track.
        change = _POSITION_STEP * step * blur / inverse_energy
        _turn(state, PIVOT, TANGENT, -change * inverse_energy * draws[1])
        state[STRENGTH] += change
    elif move == WIDEN:
        state[WIDTH] *= math.exp(_WIDTH_STEP * step)
    elif move == TRADE:
        # The data fix the whole blur far better than the field's and the detector's parts of it.
        width = state[WIDTH]
        state[ANGLE_RESOLUTION] += (draws[0] - 0.5) * problem.max_angle_resolution
        state[WIDTH] = math.sqrt(max(blur**2 - state[ANGLE_RESOLUTION] ** 2, 0.0)) / inverse_energy
        return 2 * math.log(width / max(state[WIDTH], MIN_WIDTH))
    elif move == RECOUNT:
        state[COUNT] *= math.exp((2 * draws[0] - 1) * math.exp(-_STEP_E_FOLDS * draws[1]))
    elif move == DETECT:
        state[ANGLE_RESOLUTION] += (draws[0] - 0.5) * problem.max_angle_resolution
        state[ENERGY_RESOLUTION] += (draws[1] - 0.5) * problem.max_energy_resolution
    elif move == RELABEL:
        ratio = _CONFUSIONS[int(draws[0] * len(_CONFUSIONS))]
        reinterpret(state, problem, ratio)
        if ratio == 1 or draws[1] < _SWITCH_CHANCE:
            state[COUNT] *= _SHARE_OF_ONE_NUCLEUS if state[MIXED] else 1 / _SHARE_OF_ONE_NUCLEUS
            state[MIXED] = 1 - state[MIXED]
        return math.log(ratio)
    return 0.0


@kernel
def run(start: np.ndarray, problem: Problem, draws: np.ndarray) -> np.ndarray:
    """Return the state after each sweep, given uniform `draws` ``(n_sweeps, N_MOVES, 3)``."""
    states, state = np.empty((len(draws), N_FIELDS)), start.copy()
    state[HEIGHT] = log_posterior(state, problem)
    for sweep in range(len(draws)):
        for move in range(N_MOVES):
            proposal = state.copy()
            log_jacobian = _propose(proposal, problem, move, draws[sweep, move])
            proposal[HEIGHT] = log_posterior(proposal, problem)
            if math.log(draws[sweep, move, 2]) < proposal[HEIGHT] - state[HEIGHT] + log_jacobian:
                state = proposal
        for field in range(N_FIELDS):
            states[sweep, field] = state[field]
    return states
