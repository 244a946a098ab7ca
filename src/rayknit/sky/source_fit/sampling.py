"""Fit one deflected source to the pattern that a search has found."""

import math
from collections.abc import Mapping

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from rayknit.core import sphere
from rayknit.core.parallel import piece_seed
from rayknit.core.progress import task
from rayknit.errors import InputError
from rayknit.sky.inputs import Observatory, ObservatoryLike, get_observatory
from rayknit.sky.inputs.arrays import checked_skies
from rayknit.sky.physics.caps import blurred_density
from rayknit.sky.physics.composition import NAMED
from rayknit.sky.source_fit import markov
from rayknit.sky.source_fit.importance import log_integral
from rayknit.sky.source_fit.posterior import SourceFit

# The priors of the detector's widths reach past the quoted ones. Where none are quoted, they
# reach past those of every named observatory.
_PAST_QUOTED, _UNKNOWN_RESOLUTIONS = 1.5, (3.0, 0.4)
_LEAST_RESOLUTIONS = (1.5, 0.12)
_BLURS = tuple(np.geomspace(0.01, 10, 70))  # rad: from a point source to an even sky
_N_QUANTILES = 7  # odd, so that one is the median

# Where the chains start. Many guesses are scored, and the best get a short run as scouts.
_N_LIKELY, _PATTERN_RADIUS = 500, np.radians(30)
_EVENTS_IN_GUESS = (2, 7)  # few, so that some guesses hold no background
_GUESSED_WIDTHS = (0.8, 8)  # rad EeV
_READINGS = ((0, 1.0), (1, 1.0), (1, 2.0), (1, 1 / 3.5))  # one nucleus; a mixture's He, H or N
_N_GUESSES, _N_SCOUTS, _SCOUT_SWEEPS = 120, 10, 50
# A chain whose mean log posterior is this far below the best one's is in a place of no weight.
_HOPELESS = 8.0

_N_CHAINS, _N_SAMPLES, _WARM_UP = 4, 1000, 0.2
LARGEST_R_HAT = 1.05
_LENGTHS = (1, 2, 4, 9, 27, 81)  # at which the chains are compared, in units of `n_sweeps`


class ConvergenceError(InputError):
    """The Markov chains of a source fit disagree, so there is no region to report."""


def fit_source(
    directions: np.ndarray,
    energy_eev: np.ndarray,
    membership: np.ndarray,
    exposure: ObservatoryLike,
    seed: int = 0,
    n_sweeps: int = 1000,
) -> SourceFit:
    """Sample the posterior of a source's direction and deflection.

    An event of the source is moved by D Z / E along a great circle and blurred by T Z / E and by
    the detector. The charge is one unknown value, or a mixture of H, He and CNO. Every event
    enters the likelihood as source or background, so no list of members has to be right.

    Parameters
    ----------
    directions, energy_eev
        ICRS unit vectors ``(n_events, 3)`` and energies ``(n_events,)`` of the whole sky. They are
        checked and scaled as for `Model.score`.
    membership
        Each event's probability of belonging to a pattern. The chains start at the pattern
        where it is most concentrated.
    exposure
        The observatory, as for `get_observatory`.
    seed
        The same seed gives the same result.
    n_sweeps
        The length of each of the four Markov chains. While they disagree they run on, up to 81
        times as long.

    Raises
    ------
    InputError
        If they disagree even then.
    """
    site, membership = get_observatory(exposure), np.asarray(membership, float)
    if np.shape(directions) != (membership.size, 3) or np.shape(energy_eev) != membership.shape:
        raise InputError("Each event needs one unit vector, one energy and one membership.")
    if len(membership) < 2 * markov.MIN_COUNT or not (membership >= 0).all():
        raise InputError("The source fit needs six events or more, with memberships of 0 or more.")
    if n_sweeps < _SCOUT_SWEEPS:
        raise InputError(f"The chains need at least {_SCOUT_SWEEPS} sweeps, not {n_sweeps}.")
    sky = checked_skies([directions], np.atleast_2d(energy_eev), None, site)[0]
    directions = sphere.normalised(sky.directions.double()).numpy()
    rng = np.random.default_rng(piece_seed(seed))
    chains = Chains(directions, sky.energy_eev.double().numpy(), membership, site, rng)
    for length in _LENGTHS:
        chains.run(length * n_sweeps)
        if (fit := chains.fit()).r_hat <= LARGEST_R_HAT:
            return fit
    raise ConvergenceError(
        f"No source is fitted: its Markov chains still disagree after {length * n_sweeps:,} sweeps "
        f"(split R-hat {fit.r_hat:.2f}), as they do where several tracks fit about equally well."
    )


class Chains:
    """Markov chains of a straight track. They begin as short scouts, where `membership` points.

    `background` is the density of all else over the exposure's at each event, and `by_charge`
    says how much likelier each event's charge estimate is from each nucleus than from all.
    """

    def __init__(
        self,
        directions: np.ndarray,
        energy_eev: np.ndarray,
        membership: np.ndarray,
        site: Observatory,
        rng: np.random.Generator,
        background: np.ndarray | float = 1.0,
        by_charge: Mapping[int, np.ndarray] | None = None,
    ) -> None:
        self._order = order = _from_the_pattern_out(directions, membership)
        problem = _problem(directions[order], energy_eev[order], site)
        self._background = np.broadcast_to(background, len(order))
        weights, self._log_volume = problem.weights, markov.log_prior_volume(problem)
        if by_charge:
            # The one nucleus is the members' likeliest. It has its share of the prior.
            likeliest = max(by_charge.values(), key=lambda ratios: membership @ np.log(ratios))
            groups = [min(by_charge, key=lambda z: abs(z - 2 * c)) for c in problem.charges]
            weights = np.array([likeliest, *(by_charge[z] for z in groups)])
            self._log_volume += math.log(len(by_charge))
        weights = np.ascontiguousarray((weights / self._background)[:, order])
        self._problem, self._rng = problem._replace(weights=weights), rng
        guesses = _guesses(problem, membership[order], rng)
        guesses.sort(key=lambda state: -markov.log_posterior(state, self._problem))
        self._states = _run(self._problem, np.array(guesses[:_N_SCOUTS]), _SCOUT_SWEEPS, rng)

    @property
    def height(self) -> float:
        """The highest log posterior so far. It is about the log likelihood ratio there."""
        return float(self._states[..., markov.HEIGHT].max())

    @property
    def share(self) -> float:
        """The median of the source's share of the events."""
        return float(np.median(self._warm[..., markov.COUNT])) / len(self._order)

    def run(self, n_sweeps: int) -> None:
        """Run four chains on, up to this length. Copies of the others replace hopeless ones."""
        chains = self._states
        heights = chains[:, chains.shape[1] // 2 :, markov.HEIGHT].mean(axis=1)
        hopeful = self._rng.permutation(np.flatnonzero(heights >= heights.max() - _HOPELESS))
        if not len(hopeful) == len(chains) == _N_CHAINS:
            # Copies of a chain must not share their past, or they would agree for that reason.
            chains = chains[np.resize(hopeful, _N_CHAINS), -1:]
        more = _run(self._problem, chains[:, -1], n_sweeps - chains.shape[1], self._rng)
        self._states = np.concatenate([chains, more], axis=1)

    def fit(self) -> SourceFit:
        """Return the samples so far."""
        samples = _reported(self._warm, self._problem)
        r_hat, samples = split_r_hat(samples), np.concatenate(samples)
        kept = samples[:: max(len(samples) // _N_SAMPLES, 1)]
        strengths, widths, counts, mixed = *kept[:, 6:-1].T, float(samples[:, -1].mean())
        return SourceFit(kept[:, :3], kept[:, 3:6], strengths, widths, counts, mixed, r_hat)

    def log_evidence(self) -> float:
        """Return the logarithm of the Bayes factor against the background."""
        return log_integral(np.concatenate(self._warm), self._problem, self._rng) - self._log_volume

    def templates(self, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Return samples' densities over the exposure's, ``(n, n_events)``, and their shares."""
        states = self._rng.choice(np.concatenate(self._warm), n)
        densities = np.zeros((n, len(self._order)))
        for row, state in zip(densities, states, strict=True):
            ratios = markov.density_ratios(state, self._problem)
            row[self._order[: len(ratios)]] = ratios
        return densities * self._background, states[:, markov.COUNT] / len(self._order)

    @property
    def _warm(self) -> np.ndarray:
        return self._states[:, int(_WARM_UP * self._states.shape[1]) :]


def split_r_hat(samples: np.ndarray) -> float:
    """Return the worst quantity's R-hat, for samples ``(n_chains, n_sweeps, n_quantities)``.

    It compares the spread between the chains' halves with that within them, and is 1 where they
    agree. Ranks take the place of values (Vehtari et al. 2021, Bayesian Analysis 16, 667).
    """
    half = samples.shape[1] // 2
    halves = np.concatenate([samples[:, :half], samples[:, -half:]])
    ranks = rankdata(np.concatenate(halves), axis=0)
    normal = ndtri((ranks - 0.5) / len(ranks)).reshape(halves.shape)
    between, within = normal.mean(axis=1).var(axis=0, ddof=1), normal.var(axis=1).mean(axis=0)
    return float(np.sqrt(1 + between / within.clip(min=1e-12)).max())


def _from_the_pattern_out(directions: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """Order the events by their distance from where the membership is most concentrated."""
    likely = np.argsort(-membership, kind="stable")[:_N_LIKELY]
    near = directions[likely] @ directions[likely].T > np.cos(_PATTERN_RADIUS)
    centre = likely[np.argmax(membership[likely] * (near @ membership[likely]))]
    return np.argsort(np.linalg.norm(directions - directions[centre], axis=1), kind="stable")


def _run(
    problem: markov.Problem, starts: np.ndarray, n_sweeps: int, rng: np.random.Generator
) -> np.ndarray:
    """Run a chain from each start, and return the states ``(n_chains, n_sweeps, N_FIELDS)``."""
    chains = []
    with task("Fitting the source", len(starts)) as advance:
        for start in starts:
            chains.append(markov.run(start, problem, rng.random((n_sweeps, markov.N_MOVES, 3))))
            advance(1)
    return np.array(chains)


def _reported(states: np.ndarray, problem: markov.Problem) -> np.ndarray:
    """Turn states into the source, the tangent there, strength, width, count and mixture."""
    back = states[..., markov.STRENGTH, None] * np.median(problem.quantiles)
    pivot, tangent, _ = np.split(states[..., : markov.STRENGTH], 3, axis=-1)
    sources = pivot * np.cos(back) - tangent * np.sin(back)
    tangents = tangent * np.cos(back) + pivot * np.sin(back)
    return np.concatenate([sources, tangents, states[..., markov.STRENGTH : markov.MIXED + 1]], -1)


def _problem(directions: np.ndarray, energy_eev: np.ndarray, site: Observatory) -> markov.Problem:
    quoted = site.angular_resolution_deg, site.energy_resolution
    angle_deg, energy = (
        unknown if width is None else max(_PAST_QUOTED * width, least)
        for width, least, unknown in zip(
            quoted, _LEAST_RESOLUTIONS, _UNKNOWN_RESOLUTIONS, strict=True
        )
    )
    inverse_energy = 1 / energy_eev
    charges, shares = np.array([*NAMED["mixed"].by_charge.items()]).T
    return markov.Problem(
        np.ascontiguousarray(directions.T),
        inverse_energy,
        np.arccos((directions @ directions[0]).clip(-1, 1)),
        inverse_energy.max(),
        np.quantile(inverse_energy, (np.arange(_N_QUANTILES) + 0.5) / _N_QUANTILES),
        charges / 2,
        shares.copy(),
        blurred_density(site.exposure, _BLURS),
        np.array(_BLURS),
        float(np.radians(angle_deg)),
        energy,
        np.ones((1 + len(charges), len(energy_eev))),
    )


def _guesses(
    problem: markov.Problem, membership: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Fit straight tracks to a few likely members each, and read them as each kind of nucleus."""
    directions = problem.directions.T
    pattern = np.flatnonzero(problem.distances < _PATTERN_RADIUS)
    weights = membership[pattern] ** 2 + 1e-12
    count = np.clip(membership[pattern].sum(), 2 * markov.MIN_COUNT, 0.9 * len(directions))
    levers = problem.inverse_energy - np.median(problem.quantiles)

    # The largest log weights with Gumbel's noise added are a draw without replacement.
    keys = np.log(weights) + rng.gumbel(size=(_N_GUESSES, len(pattern)))
    few = pattern[np.argsort(-keys, axis=1)[:, : _EVENTS_IN_GUESS[1]]]
    used = np.arange(few.shape[1]) < rng.integers(*_EVENTS_IN_GUESS, (_N_GUESSES, 1))
    design = np.stack([used, used * levers[few]], axis=-1)
    pivots, slopes = (np.linalg.pinv(design) @ directions[few]).transpose(1, 0, 2)
    pivots /= np.linalg.norm(pivots, axis=1, keepdims=True)
    normals = np.cross(pivots, slopes + 1e-6 * rng.normal(size=slopes.shape))
    strengths = np.linalg.norm(normals, axis=1)
    normals /= strengths[:, None]
    frames = np.hstack([pivots, np.cross(normals, pivots), normals])

    guesses, detector = [], (problem.max_angle_resolution / 2, problem.max_energy_resolution / 2)
    for frame, strength in zip(frames, strengths.clip(max=markov.MAX_STRENGTH), strict=True):
        for mixed, ratio in _READINGS:
            width = math.exp(rng.uniform(*np.log(_GUESSED_WIDTHS)))
            state = np.concatenate([frame, [strength, width, count, mixed, *detector, np.nan]])
            markov.reinterpret(state, problem, ratio)
            guesses.append(state)
    return guesses
