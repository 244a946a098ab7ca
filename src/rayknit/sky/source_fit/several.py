"""Find the sources of a sky, one after another.

A further source is proposed by what the best fits so far leave over, or by splitting a wide one.
Then each source is fitted anew, above the best mix of all that the others may send under any
field. The proposal stands only if every one of them is still significant. So a second image, or
what a wrong field leaves over, is no source.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from rayknit.core.progress import task
from rayknit.sky.source_fit.candidate import Candidate, Events
from rayknit.sky.source_fit.source import Source

FURTHER_BAYES_FACTOR = 1 / ndtr(-3)  # A further source is invented at most as often as 3 sigma.
MAX_SOURCES = 8
_MOST_REFUSED = 2  # proposals, before the search ends
# Through a wrong field a bright source leaves excesses that no model has. Beside one with this
# spread, a proposal loses a share of what that one's log Bayes factor has beyond this value.
_EXTENDED, _MISFIT_SHARE, _BRIGHT = 0.008, 0.1, 100.0
_N_ROUNDS = 200  # of the fit of the shares
_LEAST_BACKGROUND = 0.01  # of the events stay unexplained, so that no density is 0


def fit_sources(
    events: Events,
    null: np.ndarray,
    suggest: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
    min_bayes_factor: float,
) -> list[Source]:
    """Return the sources, the strongest first.

    Parameters
    ----------
    null
        Densities over the exposure's ``(n, n_events)``, any mean of which can be the background.
    suggest
        Takes a mask of events, and returns each one's probability of lying on a straight track.
    min_bayes_factor
        What a lone source needs.
    """
    first = math.log(min_bayes_factor) if min_bayes_factor else -math.inf
    further = math.log(FURTHER_BAYES_FACTOR)

    def above(known: list[np.ndarray], least: float, hint: np.ndarray | None = None) -> Candidate:
        unexplained, background = _best_mix(null, known)
        if hint is None:
            kept, hint = rng.random(len(background)) < unexplained, np.zeros(len(background))
            hint[kept] = suggest(kept)
        return Candidate(events, background, hint, rng, least)

    def confirmed(trial: list[Candidate]) -> list[Candidate] | None:
        for place, old in enumerate(trial):
            others = [one.rivals for one in trial if one is not old]
            trial[place] = above(others, further, old.membership)
            if trial[place].log_bayes_factor < further:
                return None
        return trial

    def with_one_split(found: list[Candidate]) -> tuple[list[Candidate] | None, float]:
        for wide in found:
            rest, gain = wide.split(further) or (wide, -math.inf)
            gain -= _misfit(found)
            if gain >= further and (trial := confirmed([*found, rest])):
                return trial, gain
        return None, 0.0

    with task("Locating sources") as advance:
        found, gains = [above([], first)], [math.inf]
        refused: list[Candidate] = []
        if found[0].log_bayes_factor < first:
            return []
        while len(found) < MAX_SOURCES and len(refused) < _MOST_REFUSED:
            new = above([one.close_fits for one in found + refused], further)
            if (gain := new.log_bayes_factor - _misfit(found)) < further:
                trial, gain = with_one_split(found)
                if not trial:
                    break
            elif not (trial := confirmed([*found, new])):
                refused.append(new)
                continue
            found, gains = trial, [*gains, gain]
            advance(1)
        evidence = np.minimum(gains, [one.log_bayes_factor for one in found])
        return [found[place].source(float(evidence[place])) for place in np.argsort(-evidence)]


def _misfit(found: list[Candidate]) -> float:
    extended = [one.log_bayes_factor for one in found if one.spread > _EXTENDED]
    return _MISFIT_SHARE * (max([_BRIGHT, *extended]) - _BRIGHT)


def _best_mix(null: np.ndarray, known: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Fit the events with a mean of densities ``(n, n_events)``, by expectation maximisation.

    Return each event's probability of being from one of the `null`, and the fitted density.
    """
    densities, n_null = np.vstack([null, *known]), len(null)
    shares = np.concatenate([np.full(len(group), 1 / len(group)) for group in (null, *known)])
    for _ in range(_N_ROUNDS if len(densities) > 1 else 0):
        shares *= densities @ (1 / (shares @ densities)) / densities.shape[1]
        shares[:n_null] += max(_LEAST_BACKGROUND - shares[:n_null].sum(), 0) / n_null
        shares /= shares.sum()
    return shares[:n_null] @ null / (shares @ densities), shares @ densities
